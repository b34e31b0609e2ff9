#include "machine/scheduler.h"

#include <algorithm>

#include "fault.h"
#include "machine/warp_turn.h"
#include "watch/races.h"
#include "watch/tally.h"

namespace takt::emulator {
namespace {

void start_warp(Warp& warp) {
  const Launch& launch = *warp.cluster->launch;
  const uint64_t threads = volume(launch.block) - (uint64_t{warp.index} * kWarpSize);
  warp.live = threads >= kWarpSize ? kAllLanes : (1U << threads) - 1;
  warp.paths = {{0, warp.live}};
  warp.at_warp_barrier = warp.at_cluster_barrier = warp.past_cluster_barrier = 0;
  warp.register_budget = static_cast<uint32_t>(round_up(launch.registers_per_thread, 8));
  if (warp.wgmma_issued != 0) std::ranges::fill(warp.wgmma_group_of_slot, 0);
  warp.wgmma_committed = warp.wgmma_issued = warp.wgmma_retired = 0;
  warp.has_wgmma_fence = false;
  std::memset(warp.local, kPoison, size_t{launch.program->local_bytes} * kWarpSize);
  for (const SpecialRegister& special : launch.program->special_registers) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      warp.set(special.where, lane, special.read(warp, lane, special.axis));
    }
  }
}

void start_cluster(Cluster& cluster, uint32_t number) {
  cluster.number = number;
  cluster.ordering->start_cluster(cluster);
  if (cluster.races != nullptr) cluster.races->start_cluster();
  for (Block& block : cluster.blocks) {
    block.index = cluster.launch->block_index(number, block.rank);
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

// The next block on the multiprocessor gets this shared memory and these barriers, so nothing may
// still be using them.
void finish_block(const Cluster& cluster, Block& block) {
  const std::string name =
      text("block (", block.index[0], ", ", block.index[1], ", ", block.index[2], ")");
  if (std::ranges::find(cluster.transfers, &block, &Transfer::block) != cluster.transfers.end()) {
    undefined(name, " exited without waiting for a copy into its shared memory");
  }
  for (size_t i = 0; i < block.barriers.size(); ++i) {
    if (block.barriers[i].arrived_threads != 0) {
      undefined(name, " exited with barrier ", i, " half entered");
    }
  }
  for (Warp& warp : block.warps) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      warp.async_copies[lane].retire_all([](const AsyncCopy&) {});
      warp.bulk_stores[lane].retire_all([&](BulkStore& store) {
        if (!store.is_awaited) {
          undefined(name, " exited without waiting for a bulk store to read its shared memory");
        }
        store.finish();
      });
    }
  }
  if (cluster.races != nullptr) cluster.races->finish_block(block);
}

void finish_transfer(Cluster& cluster, const std::deque<Transfer>::iterator& transfer) {
  const std::function<void()> finish = std::move(transfer->finish);
  cluster.transfers.erase(transfer);
  finish();
}

void finish_transfers_by_chance(Cluster& cluster) {
  while (!cluster.transfers.empty() && cluster.schedule.happens_by_chance()) {
    const auto index = static_cast<ptrdiff_t>(cluster.schedule.below(cluster.transfers.size()));
    finish_transfer(cluster, cluster.transfers.begin() + index);
  }
}

// The latest that a transfer finishes is when nothing else can run and a thread waits for them.
bool finish_awaited_transfer(Cluster& cluster) {
  const auto transfer =
      std::ranges::find_first_of(cluster.transfers, cluster.awaited, {}, &Transfer::barrier);
  if (transfer == cluster.transfers.end()) return false;
  finish_transfer(cluster, transfer);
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

// Gives each warp a turn, unless it `may_skip` some by chance. Returns whether it gave all one.
bool run_round(Cluster& cluster, std::vector<uint32_t>& order, bool may_skip) {
  const size_t warps = cluster.blocks.front().warps.size();
  cluster.schedule.arrange(order, cluster.blocks.size() * warps, Timing::kLate);
  bool is_whole = true;
  for (const uint32_t number : order) {
    Block& block = cluster.blocks[number / warps];
    Warp& warp = block.warps[number % warps];
    if (warp.live == 0) continue;
    if (may_skip && cluster.schedule.happens_by_chance()) {
      is_whole = false;
      continue;
    }
    take_turn(warp);
    if (block.live_warps == 0) finish_block(cluster, block);
  }
  return is_whole;
}

void run_cluster(Cluster& cluster) {
  cluster.idle_rounds = 0;
  std::vector<uint32_t> order;
  try {
    for (bool moved = true; std::ranges::any_of(cluster.blocks, &Block::live_warps);) {
      const bool is_whole = run_round(cluster, order, moved);
      finish_transfers_by_chance(cluster);
      moved = cluster.changed || finish_awaited_transfer(cluster);
      cluster.idle_rounds = moved || !is_whole ? 0 : cluster.idle_rounds + 1;
      cluster.changed = false;
      cluster.awaited.clear();
      if (cluster.idle_rounds == cluster.launch->settings.deadlock_rounds) {
        fail(cudaErrorLaunchTimeout, "deadlock");
      }
    }
  } catch (const Fault& fault) {
    // A kernel that bounds its own waits faults before the emulator gives up; the cause is the
    // same.
    if (cluster.idle_rounds < 2) throw;
    fail(fault.code(), fault.what(), "\n  no warp could make progress:", where_warps_are(cluster));
  }
}

}  // namespace

Scheduler::Scheduler(DeviceMemory& memory)
    : memory_(&memory),
      ordering_(std::make_unique<Ordering>()),
      races_(std::make_unique<Races>(*ordering_)) {}

Scheduler::~Scheduler() = default;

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
      warp.number = (block.rank * static_cast<uint32_t>(warps)) + warp.index;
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

void Scheduler::run(const Launch& launch, Tally* tally) {
  const Settings& settings = launch.settings;
  Cluster cluster{.launch = &launch,
                  .memory = memory_,
                  .ordering = ordering_.get(),
                  .races = settings.finds_races ? races_.get() : nullptr,
                  .tally = tally,
                  .schedule = Schedule(settings.timing, settings.seed)};
  lay_out(cluster);
  ordering_->start_launch();
  races_->start_launch(launch);
  if (tally != nullptr) tally->start_launch(launch);
  // CUDA promises no order. Backwards exposes a kernel that assumes the usual one.
  std::vector<uint32_t> order;
  cluster.schedule.arrange(order, volume(launch.clusters()), Timing::kEager);
  try {
    for (const uint32_t number : order) {
      start_cluster(cluster, number);
      run_cluster(cluster);
    }
    if (settings.finds_races && launch.is_dependent && !cluster.has_waited) {
      undefined("no thread ran griddepcontrol.wait, so it may end before the kernel ahead of it");
    }
  } catch (const Fault& fault) {
    fail(fault.code(), "kernel ", launch.program->name, ": ", fault.what());
  }
  if (tally != nullptr) tally->finish_launch(launch);
}

}  // namespace takt::emulator
