#include "machine/scheduler.h"

#include <algorithm>

#include "fault.h"
#include "machine/warp_turn.h"

namespace takt::emulator {
namespace {

// Polling loops look the same as a deadlock, so it takes this many rounds without any effect.
constexpr uint32_t kDeadlockRounds = 1U << 15;

Extent unflatten(uint64_t index, const Extent& extent) {
  return {static_cast<uint32_t>(index % extent[0]),
          static_cast<uint32_t>(index / extent[0] % extent[1]),
          static_cast<uint32_t>(index / extent[0] / extent[1])};
}

void start_warp(Warp& warp) {
  const Launch& launch = *warp.cluster->launch;
  const uint64_t threads = volume(launch.block) - (uint64_t{warp.index} * kWarpSize);
  warp.live = threads >= kWarpSize ? kAllLanes : (1U << threads) - 1;
  warp.paths = {{0, warp.live}};
  warp.at_warp_barrier = warp.at_cluster_barrier = warp.past_cluster_barrier = 0;
  warp.register_budget = static_cast<uint32_t>(round_up(launch.registers_per_thread, 8));
  if (warp.wgmma_issued != 0) std::ranges::fill(warp.wgmma_group_of_slot, 0);
  warp.wgmma_committed = warp.wgmma_issued = warp.wgmma_retired = 0;
  std::memset(warp.local, kPoison, size_t{launch.program->local_bytes} * kWarpSize);
  for (const SpecialRegister& special : launch.program->special_registers) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      warp.set(special.where, lane, special.read(warp, lane, special.axis));
    }
  }
}

void start_cluster(Cluster& cluster, const Extent& cluster_index) {
  const Extent& shape = cluster.launch->cluster;
  for (Block& block : cluster.blocks) {
    block.index = unflatten(block.rank, shape);
    for (size_t axis = 0; axis < 3; ++axis) block.index[axis] += cluster_index[axis] * shape[axis];
    std::memset(block.shared.host, kPoison, block.shared.bytes);
    block.barriers = {};
    block.live_warps = static_cast<uint32_t>(block.warps.size());
    block.spare_registers = 0;
    for (Warpgroup& warpgroup : block.warpgroups) {
      warpgroup.waiting = 0;
      warpgroup.in_flight.clear();
    }
    for (Warp& warp : block.warps) start_warp(warp);
  }
}

// The next block on the multiprocessor gets this shared memory, so nothing may still be using it.
void finish_block(const Cluster& cluster, Block& block) {
  const std::string name =
      text("block (", block.index[0], ", ", block.index[1], ", ", block.index[2], ")");
  if (std::ranges::find(cluster.transfers, &block, &Transfer::block) != cluster.transfers.end()) {
    undefined(name, " exited without waiting for a copy into its shared memory");
  }
  for (Warp& warp : block.warps) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      warp.async_copies[lane].retire_all([](const AsyncCopy&) {});
      warp.bulk_stores[lane].retire_all([&](BulkStore& store) {
        if (store.image.empty()) {
          undefined(name, " exited without waiting for a bulk store to read its shared memory");
        }
        store.finish();
      });
    }
  }
}

// Transfers finish as late as they can: when nothing else can run and a thread waits for them.
bool finish_awaited_transfer(Cluster& cluster) {
  const auto transfer =
      std::ranges::find_first_of(cluster.transfers, cluster.awaited, {}, &Transfer::barrier);
  if (transfer == cluster.transfers.end()) return false;
  const std::function<void()> finish = std::move(transfer->finish);
  cluster.transfers.erase(transfer);
  finish();
  return true;
}

std::string where_warps_are(const Cluster& cluster) {
  std::string report;
  for (const Block& block : cluster.blocks) {
    for (const Warp& warp : block.warps) {
      for (const Path& path : warp.paths) {
        report += text("\n  lanes ", Hex{path.lanes}, " of ", describe(warp, path.pc));
      }
    }
  }
  return report;
}

// Gives each warp a turn. Returns whether any is left.
bool run_round(Cluster& cluster) {
  bool live = false;
  for (Block& block : cluster.blocks) {
    if (block.live_warps == 0) continue;
    for (Warp& warp : block.warps) take_turn(warp);
    if (block.live_warps == 0) finish_block(cluster, block);
    live = live || block.live_warps != 0;
  }
  return live;
}

void run_cluster(Cluster& cluster) {
  cluster.idle_rounds = 0;
  try {
    while (run_round(cluster)) {
      const bool moved = cluster.changed || finish_awaited_transfer(cluster);
      cluster.idle_rounds = moved ? 0 : cluster.idle_rounds + 1;
      cluster.changed = false;
      cluster.awaited.clear();
      if (cluster.idle_rounds == kDeadlockRounds) fail(cudaErrorLaunchTimeout, "deadlock");
    }
  } catch (const Fault& fault) {
    // A kernel that bounds its own waits faults before the emulator gives up; the cause is the
    // same.
    if (cluster.idle_rounds < 2) throw;
    fail(fault.code(), fault.what(), "\n  no warp could make progress:", where_warps_are(cluster));
  }
}

}  // namespace

void Scheduler::lay_out(Cluster& cluster) {
  const Launch& launch = *cluster.launch;
  const Program& program = *launch.program;
  const auto slots_for = [](size_t bytes) { return round_up(bytes, sizeof(Slot)) / sizeof(Slot); };
  const size_t warps = round_up(volume(launch.block), kWarpSize) / kWarpSize;
  const size_t shared_bytes = program.static_shared_bytes + launch.dynamic_shared_bytes;
  const size_t warp_slots = program.slots + slots_for(size_t{program.local_bytes} * kWarpSize);
  const size_t slots = volume(launch.cluster) * (slots_for(shared_bytes) + (warps * warp_slots));
  arena_.resize(std::max(arena_.size(), slots));
  std::memset(arena_.data(), kPoison, slots * sizeof(Slot));

  Slot* next = &arena_.front().lanes;
  cluster.blocks.resize(volume(launch.cluster));
  for (Block& block : cluster.blocks) {
    block.rank = static_cast<uint32_t>(&block - cluster.blocks.data());
    block.shared = {kReservedSharedBytes, shared_bytes, reinterpret_cast<std::byte*>(next)};
    next += slots_for(shared_bytes);
    block.warps.resize(warps);
    block.warpgroups.resize(warps / kWarpgroupWarps);
    for (Warp& warp : block.warps) {
      warp.cluster = &cluster;
      warp.block = &block;
      warp.index = static_cast<uint32_t>(&warp - block.warps.data());
      warp.registers = next;
      warp.local = reinterpret_cast<std::byte*>(next + program.slots);
      next += warp_slots;
      warp.predicates.resize(program.predicates);
      warp.predicates[kTrue.index] = kAllLanes;
      warp.wgmma_group_of_slot.resize(program.slots);
      for (const auto& [where, value] : program.constants) {
        for (int lane = 0; lane < kWarpSize; ++lane) warp.set(where, lane, value);
      }
    }
  }
}

void Scheduler::run(const Launch& launch) {
  Cluster cluster{.launch = &launch, .memory = memory_};
  lay_out(cluster);
  Extent clusters{};
  for (size_t axis = 0; axis < 3; ++axis) clusters[axis] = launch.grid[axis] / launch.cluster[axis];
  try {
    // CUDA promises no order. Backwards exposes a kernel that assumes the usual one.
    for (uint64_t left = volume(clusters); left > 0; --left) {
      start_cluster(cluster, unflatten(left - 1, clusters));
      run_cluster(cluster);
    }
  } catch (const Fault& fault) {
    fail(fault.code(), "kernel ", launch.program->name, ": ", fault.what());
  }
}

}  // namespace takt::emulator
