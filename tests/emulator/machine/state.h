#pragma once

#include <cstddef>
#include <cstring>
#include <deque>
#include <functional>
#include <span>
#include <utility>

#include "machine/device_memory.h"
#include "machine/program.h"
#include "machine/schedule.h"

// The state of a running cluster of blocks. A launch without clusters has one block in each.
namespace takt::emulator {

class Ordering;
class Races;
class Tally;

// How the emulator runs a launch.
struct Settings {
  Timing timing = Timing::kLate;
  uint64_t seed = 0;
  bool finds_races = true;
  bool skips_products = false;  // and the copies by TMA that feed them
  // Polling loops look the same as a deadlock, so it takes this many rounds without any effect.
  uint32_t deadlock_rounds = 1U << 15;
};

struct Launch {
  const Program* program = nullptr;
  Extent grid{};
  Extent block{};
  Extent cluster{1, 1, 1};
  uint32_t dynamic_shared_bytes = 0;
  uint32_t registers_per_thread = 0;  // 0 if unknown
  uint32_t multiprocessors = 0;
  bool is_dependent = false;    // it may start before a kernel ahead of it has ended
  bool follows_kernel = false;  // with no other work of the stream between them
  Settings settings;
  std::vector<std::byte> parameters;

  [[nodiscard]] Extent clusters() const {
    return {grid[0] / cluster[0], grid[1] / cluster[1], grid[2] / cluster[2]};
  }

  [[nodiscard]] Extent block_index(uint32_t cluster_number, uint32_t rank) const {
    const Extent outer = unflatten(cluster_number, clusters());
    Extent index = unflatten(rank, cluster);
    for (size_t axis = 0; axis < 3; ++axis) index[axis] += outer[axis] * cluster[axis];
    return index;
  }
};

// Asynchronous operations that a thread commits in groups and waits for, oldest first.
template <class T>
class CommitGroups {
 public:
  void add(T operation) { entries_.push_back({committed_, std::move(operation)}); }
  void commit() { ++committed_; }
  [[nodiscard]] uint64_t added() const { return retired_ + entries_.size(); }

  // Visits the committed operations that are not in the `newest` latest groups.
  template <class F>
  size_t visit_older(uint32_t newest, F visit) {
    size_t count = 0;
    for (; count < entries_.size() && entries_[count].group + newest < committed_; ++count) {
      visit(entries_[count].operation);
    }
    return count;
  }

  template <class F>
  void retire_older(uint32_t newest, F finish) {
    drop(visit_older(newest, finish));
  }

  // Retires what is left of the first `count` operations ever added.
  template <class F>
  void retire_first(uint64_t count, F finish) {
    if (count <= retired_) return;
    for (size_t i = 0; i < count - retired_; ++i) finish(entries_[i].operation);
    drop(count - retired_);
  }

  template <class F>
  void retire_all(F finish) {
    retire_first(added(), finish);
  }

 private:
  struct Entry {
    uint64_t group;
    T operation;
  };

  void drop(size_t count) {
    entries_.erase(entries_.begin(), entries_.begin() + static_cast<ptrdiff_t>(count));
    retired_ += count;
  }

  std::vector<Entry> entries_;
  uint64_t committed_ = 0;
  uint64_t retired_ = 0;
};

// One thread's cp.async.
struct AsyncCopy {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  uint32_t bytes = 0;
  uint32_t source_bytes = 0;  // the rest is zero
  uint32_t ticket = 0;
  bool is_done = false;

  void finish() {
    if (std::exchange(is_done, true)) return;
    if (source_bytes != 0) std::memcpy(to, from, source_bytes);
    std::memset(to + source_bytes, 0, bytes - source_bytes);
  }
};

// A bulk copy out of shared memory. It reads its source, and later writes global memory.
struct BulkStore {
  std::span<const std::byte> source;
  std::function<void(const std::byte* image)> write;
  uint32_t ticket = 0;
  bool is_awaited = false;
  std::vector<std::byte> image;  // empty until the source has been read

  void read() {
    if (image.empty()) image.assign(source.begin(), source.end());
  }
  void finish() {
    read();
    if (write) std::exchange(write, nullptr)(image.data());
  }
};

// Lanes of a warp that are at the same instruction.
struct Path {
  uint32_t pc = 0;
  LaneMask lanes = 0;
  bool parked = false;  // blocked for the rest of this turn
};

struct Block;
struct Cluster;

struct Warp {
  Cluster* cluster = nullptr;
  Block* block = nullptr;
  uint32_t index = 0;   // in the block
  uint32_t number = 0;  // in the cluster
  uint32_t pc = 0;      // of the running instruction
  Slot* registers = nullptr;
  std::vector<LaneMask> predicates;
  std::byte* local = nullptr;  // lane after lane

  std::vector<Path> paths;  // ordered by pc
  LaneMask live = 0;
  LaneMask converged = 0;  // the lanes of the running path, before any guard

  LaneMask at_warp_barrier = 0;
  LaneMask at_cluster_barrier = 0;
  LaneMask past_cluster_barrier = 0;
  uint32_t barrier_votes = 0;  // of the bar.red that last released this warp
  uint32_t barrier_voters = 0;
  uint32_t register_budget = 0;  // per thread, as setmaxnreg changes it

  Lanes<CommitGroups<AsyncCopy>> async_copies;
  Lanes<CommitGroups<BulkStore>> bulk_stores;

  // wgmma groups count from 1. A slot may not be read until the group that writes it has retired.
  uint32_t wgmma_committed = 0;
  uint32_t wgmma_issued = 0;
  uint32_t wgmma_retired = 0;
  bool has_wgmma_fence = false;  // since the last commit
  std::vector<uint32_t> wgmma_group_of_slot;

  template <class T>
  [[nodiscard]] Lanes<T>& values(Register source) const {
    return *reinterpret_cast<Lanes<T>*>(registers + source.slot);
  }

  [[nodiscard]] uint64_t value(Register source, int lane) const {
    return source.wide ? values<uint64_t>(source)[lane] : values<uint32_t>(source)[lane];
  }

  // The lanes that hold the same value as `lane`.
  [[nodiscard]] LaneMask lanes_like(Register source, int lane) const {
    const auto find = [&](const auto& all) {
      LaneMask alike = 0;
      for (int other = 0; other < kWarpSize; ++other) {
        alike |= kLaneBit[other] & (0U - static_cast<LaneMask>(all[other] == all[lane]));
      }
      return alike;
    };
    return source.wide ? find(values<uint64_t>(source)) : find(values<uint32_t>(source));
  }

  void set(Register target, int lane, uint64_t bits) const {
    if (target.wide) {
      values<uint64_t>(target)[lane] = bits;
    } else {
      values<uint32_t>(target)[lane] = static_cast<uint32_t>(bits);
    }
  }

  template <class T>
  void write(Register target, const Lanes<T>& result, LaneMask lanes) const {
    Lanes<T>& out = values<T>(target);
    if (lanes == kAllLanes) {
      out = result;
    } else {
      for_each_lane(lanes, [&](int lane) { out[lane] = result[lane]; });
    }
  }

  [[nodiscard]] LaneMask test(Predicate source) const {
    return predicates[source.index] ^ source.flip;
  }

  void write(Predicate target, LaneMask result, LaneMask lanes) {
    predicates[target.index] = (predicates[target.index] & ~lanes) | (result & lanes);
  }

  // Whether every member that has not exited is at the running instruction.
  [[nodiscard]] bool has_gathered(LaneMask members = kAllLanes) const {
    return (members & live & ~converged) == 0;
  }
};

// One of a block's 16 hardware barriers. The masks have a bit for each warp.
struct NamedBarrier {
  uint32_t expected_threads = 0;  // 0: all that have not exited
  uint32_t arrived_threads = 0;
  uint32_t waiting = 0;
  uint32_t votes = 0;
  uint32_t voters = 0;
};

constexpr uint32_t kWarpgroupWarps = 4;

struct Warpgroup {
  uint32_t waiting = 0;  // a bit for each warp that has reached `meeting_point`
  const void* meeting_point = nullptr;
  // For each wgmma in flight, its group and a check that its operands are still as they were.
  std::deque<std::pair<uint32_t, std::function<void()>>> in_flight;
};

struct Block {
  Extent index{};
  uint32_t rank = 0;  // in the cluster
  Window shared;      // begins at kReservedSharedBytes
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  std::array<NamedBarrier, 16> barriers;
  uint32_t live_warps = 0;
  uint32_t spare_registers = 0;  // per lane: released by setmaxnreg and not yet claimed
};

// An asynchronous operation that signals an mbarrier when it finishes.
struct Transfer {
  const Block* block = nullptr;
  const std::byte* barrier = nullptr;
  std::function<void()> finish;
};

struct Cluster {
  const Launch* launch = nullptr;
  DeviceMemory* memory = nullptr;
  Ordering* ordering = nullptr;
  Races* races = nullptr;  // null unless they are looked for
  Tally* tally = nullptr;  // null unless the program is counting
  Schedule schedule;
  uint32_t number = 0;      // in the grid
  bool has_waited = false;  // any thread of the grid so far, with griddepcontrol.wait
  std::vector<Block> blocks;

  std::deque<Transfer> transfers;
  std::vector<const std::byte*> awaited;  // mbarriers found incomplete in this round

  // Set by whatever another thread could observe. A round without it means that all are waiting.
  bool changed = false;
  uint32_t idle_rounds = 0;
  uint64_t clock = 0;
};

}  // namespace takt::emulator
