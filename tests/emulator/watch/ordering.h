#pragma once

#include <unordered_map>

#include "machine/state.h"
#include "watch/knowledge.h"

namespace takt::emulator {

// The memory order and scope of an instruction.
struct Semantics {
  bool is_strong = false;  // volatile, relaxed or more
  bool acquires = false;
  bool releases = false;
  Scope scope = Scope::kDevice;
};
constexpr Semantics kWeak{};
constexpr Semantics kRelaxed{.is_strong = true};
constexpr Semantics kAcquireRelease{.is_strong = true, .acquires = true, .releases = true};

// A warp's asynchronous operations. Those of one queue count as finishing in order.
enum class Queue : uint8_t { kCopies, kStoreReads, kStoreWrites, kProducts };

// The happens-before order of a launch, thread by thread. It depends on the synchronisation that
// the kernel executes, and hardly on the schedule.
class Ordering {
 public:
  // Lanes of a warp that know the same. Mostly there is one view, of all 32.
  struct View {
    LaneMask lanes = 0;
    Knowledge known;
  };

  void start_launch();
  void start_cluster(const Cluster& cluster);

  [[nodiscard]] const std::vector<View>& views(const Warp& warp) const {
    return warps_[warp.number].views;
  }
  // The present of lane 0.
  [[nodiscard]] Stamp now(const Warp& warp) const {
    return {warp.number * kWarpSize, warps_[warp.number].time};
  }
  [[nodiscard]] Stamp in_queue(const Warp& warp, Queue queue, uint32_t ticket) const;
  // For an operation that joins a queue: larger than all the warp's earlier ones.
  uint32_t take_ticket(const Warp& warp) { return ++warps_[warp.number].time; }
  // The lanes have waited for this operation and those before it in its queue.
  void await(const Warp& warp, LaneMask lanes, Stamp operation);

  void gather(const Warp& warp, LaneMask lanes);  // bar.warp.sync
  void fence(const Warp& warp, LaneMask lanes, Semantics semantics);
  void fence_async_proxy(const Warp& warp, LaneMask lanes);
  void await_earlier_kernels(const Warp& warp, LaneMask lanes);

  // Barriers of a block or cluster, and mbarriers. Any pointer that is its own names one.
  void arrive(const Warp& warp, LaneMask lanes, const void* barrier, Semantics semantics);
  Stamp start_copy(const void* barrier);
  void deliver(const void* barrier, Stamp copy);
  void complete(const void* barrier);
  void pass(const Warp& warp, LaneMask lanes, const void* barrier, Semantics semantics);

  // Strong loads, stores and atomics, any of which may be a flag.
  void read_flag(const Warp& warp, int lane, const void* flag, Semantics semantics);
  void write_flag(const Warp& warp, int lane, const void* flag, Semantics semantics);

 private:
  struct WarpOrder {
    uint32_t time = 1;
    std::vector<View> views;
    Knowledge seen;  // by the relaxed reads of `seers`, who acquire it at their next fence
    LaneMask seers = 0;
  };
  struct Barrier {
    Knowledge arrived;
    Knowledge completed;
    Stamp last_copy;
  };
  struct Flag {
    uint32_t cluster = 0;
    Knowledge known;
  };

  template <class F>
  void update(const Warp& warp, LaneMask lanes, F change);
  void give(const Warp& warp, LaneMask lanes, Semantics semantics, Knowledge& to);
  void take(const Warp& warp, LaneMask lanes, Semantics semantics, const Knowledge& from);
  Knowledge& enter(Flag& flag) const;

  uint32_t cluster_ = 0;
  uint32_t agents_ = 0;
  bool has_fenced_ = false;  // any thread of the cluster
  std::vector<WarpOrder> warps_;
  std::unordered_map<const void*, Barrier> barriers_;
  std::unordered_map<const void*, Flag> flags_;
};

}  // namespace takt::emulator
