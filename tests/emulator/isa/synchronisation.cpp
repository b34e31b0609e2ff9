// Barriers of a warp, a block and a cluster; fences; register reallocation.
// A barrier is two operations, the arrival and the wait, so that only the wait is retried.

#include <algorithm>

#include "isa/opcodes.h"

namespace takt::emulator {
namespace {

uint32_t first_value(const Warp& warp, Register source, LaneMask lanes) {
  return static_cast<uint32_t>(warp.value(source, std::countr_zero(lanes)));
}

// Lanes may meet from different instructions, unlike at the other collective instructions.
void decode_warp_barrier(Decoder& decoder) {
  decoder.require({"sync"});
  const Register mask = decoder.source(kU32);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      if ((warp.value(mask, lane) & kLaneBit[lane]) == 0) {
        undefined("lane ", lane, " is not in its own mask");
      }
    });
    warp.at_warp_barrier |= lanes;
  });
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    while (const LaneMask waiting = lanes & warp.at_warp_barrier) {
      const LaneMask members = first_value(warp, mask, waiting) & warp.live;
      if ((members & ~warp.at_warp_barrier) != 0) return Flow::kRetry;
      warp.at_warp_barrier &= ~members;
      warp.cluster->ordering->gather(warp, members);
    }
    return Flow::kNext;
  });
}

NamedBarrier& named_barrier(const Warp& warp, Register id, LaneMask lanes) {
  const uint32_t index = first_value(warp, id, lanes);
  if (index >= warp.block->barriers.size()) undefined("there is no barrier ", index);
  return warp.block->barriers[index];
}

void release_if_complete(Block& block, NamedBarrier& barrier) {
  const uint32_t needed =
      barrier.expected_threads != 0 ? barrier.expected_threads : block.live_warps * kWarpSize;
  if (barrier.arrived_threads < needed) return;
  Ordering& ordering = *block.warps.front().cluster->ordering;
  ordering.complete(&barrier);
  for_each_lane(barrier.waiting, [&](int index) {
    Warp& warp = block.warps[index];
    warp.barrier_votes = barrier.votes;
    warp.barrier_voters = barrier.voters;
    ordering.pass(warp, warp.live, &barrier, kAcquireRelease);
  });
  barrier = {};
}

void emit_block_arrival(Decoder& decoder, Register id, Register threads, Predicate vote,
                        bool waits) {
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    if (!is_aligned(warp, lanes)) return Flow::kRetry;
    NamedBarrier& barrier = named_barrier(warp, id, lanes);
    const uint32_t expected = first_value(warp, threads, lanes);
    if (expected % kWarpSize != 0)
      undefined("a barrier of ", expected, " threads: not whole warps");
    const auto whole_block = static_cast<uint32_t>(warp.block->warps.size() * kWarpSize);
    const auto size = [&](uint32_t count) { return count != 0 ? count : whole_block; };
    if (barrier.arrived_threads != 0 && size(barrier.expected_threads) != size(expected)) {
      undefined("a barrier in use for ", size(barrier.expected_threads), " threads is entered for ",
                size(expected));
    }
    barrier.expected_threads = expected;
    barrier.arrived_threads += kWarpSize;
    barrier.votes += static_cast<uint32_t>(std::popcount(lanes & warp.test(vote)));
    barrier.voters += static_cast<uint32_t>(std::popcount(lanes));
    if (waits) {
      barrier.waiting |= 1U << warp.index;
      warp.cluster->ordering->gather(warp, lanes);
    }
    warp.cluster->ordering->arrive(warp, lanes, &barrier, kAcquireRelease);
    release_if_complete(*warp.block, barrier);
    warp.cluster->changed = true;
    return Flow::kNext;
  });
}

void emit_block_wait(Decoder& decoder, Register id) {
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    NamedBarrier& barrier = named_barrier(warp, id, lanes);
    const auto is_waiting = [&] { return (barrier.waiting >> warp.index & 1) != 0; };
    if (is_waiting()) release_if_complete(*warp.block, barrier);  // warps may have exited since
    return is_waiting() ? Flow::kRetry : Flow::kNext;
  });
}

void decode_reducing_barrier(Decoder& decoder) {
  const std::string_view reduction = decoder.take_one_of({"popc", "and", "or"});
  const bool counts = !decoder.type().is_predicate();
  const Register count = counts ? decoder.destination(kU32) : Register{};
  const Predicate verdict = counts ? kDiscard : decoder.verdict();
  const Register id = decoder.source(kU32);
  const Register threads =
      decoder.operands_left() == 2 ? decoder.source(kU32) : decoder.symbols().constant(0, false);
  emit_block_arrival(decoder, id, threads, decoder.predicate(), true);
  emit_block_wait(decoder, id);
  decoder.emit([=, needs_all = reduction == "and"](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) { warp.set(count, lane, warp.barrier_votes); });
    const bool holds = warp.barrier_votes >= (needs_all ? warp.barrier_voters : 1);
    warp.write(verdict, holds ? kAllLanes : 0, lanes);
  });
}

void release_cluster_if_complete(Cluster& cluster) {
  for (const Block& block : cluster.blocks) {
    for (const Warp& warp : block.warps) {
      if ((warp.live & ~warp.at_cluster_barrier) != 0) return;
    }
  }
  cluster.ordering->complete(&cluster);
  for (Block& block : cluster.blocks) {
    for (Warp& warp : block.warps) {
      warp.past_cluster_barrier = std::exchange(warp.at_cluster_barrier, 0);
    }
  }
}

void decode_cluster_barrier(Decoder& decoder) {
  const Semantics semantics = decoder.take_ordering(kAcquireRelease);
  if (decoder.take("arrive")) {
    return decoder.emit([=](Warp& warp, LaneMask lanes) {
      if (((warp.at_cluster_barrier | warp.past_cluster_barrier) & lanes) != 0) {
        undefined("a second arrival at the cluster barrier without a wait");
      }
      warp.at_cluster_barrier |= lanes;
      warp.cluster->ordering->arrive(warp, lanes, warp.cluster, semantics);
      warp.cluster->changed = true;
    });
  }
  decoder.require({"wait"});
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    if ((lanes & ~warp.past_cluster_barrier) != 0) release_cluster_if_complete(*warp.cluster);
    if ((lanes & ~warp.past_cluster_barrier) != 0) return Flow::kRetry;
    warp.past_cluster_barrier &= ~lanes;
    warp.cluster->ordering->pass(warp, lanes, warp.cluster, semantics);
    return Flow::kNext;
  });
}

void decode_barrier(Decoder& decoder) {
  decoder.take("aligned");
  decoder.take("cta");
  if (decoder.take("warp")) return decode_warp_barrier(decoder);
  if (decoder.take("cluster")) return decode_cluster_barrier(decoder);
  if (decoder.take("red")) return decode_reducing_barrier(decoder);
  const bool waits = !decoder.take("arrive");
  if (waits) decoder.require({"sync"});
  const Register id = decoder.source(kU32);
  const Register threads =
      decoder.has_operand() ? decoder.source(kU32) : decoder.symbols().constant(0, false);
  emit_block_arrival(decoder, id, threads, kFalse, waits);
  if (waits) emit_block_wait(decoder, id);
}

// Proxies are tracked in shared memory only.
void decode_proxy_fence(Decoder& decoder) {
  const bool is_async = decoder.take_one_of({"async", "alias"}) == "async";
  if (decoder.space() == Space::kGlobal || !is_async) return;
  decoder.emit(
      [](Warp& warp, LaneMask lanes) { warp.cluster->ordering->fence_async_proxy(warp, lanes); });
}

// A fence changes no value here, since every access is visible to all as soon as it finishes.
void decode_fence(Decoder& decoder) {
  const Semantics semantics = decoder.take_ordering(kAcquireRelease);
  decoder.take_one_of({"gl", "mbarrier_init"});
  if (decoder.take("proxy")) return decode_proxy_fence(decoder);
  decoder.emit(
      [=](Warp& warp, LaneMask lanes) { warp.cluster->ordering->fence(warp, lanes, semantics); });
}

// Earlier kernels have in fact finished. The wait only marks what may follow it.
void decode_grid_dependency(Decoder& decoder) {
  if (decoder.take_one_of({"wait", "launch_dependents"}) != "wait") return;
  decoder.emit([](Warp& warp, LaneMask lanes) {
    warp.cluster->ordering->await_earlier_kernels(warp, lanes);
    warp.cluster->has_waited = true;
  });
}

void decode_sleep(Decoder& decoder) {
  decoder.source(decoder.type());
  decoder.emit([](Warp&, LaneMask) { return Flow::kYield; });
}

// Warps trade registers through the pool of their block, and an increase waits for a decrease.
void decode_set_register_budget(Decoder& decoder) {
  const bool increases = decoder.take_one_of({"inc", "dec"}) == "inc";
  decoder.require({"sync", "aligned", "u32"});
  const auto budget = static_cast<uint32_t>(decoder.immediate());
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    if (!is_aligned(warp, lanes)) return Flow::kRetry;
    if (warp.register_budget == 0) return Flow::kNext;  // no cubin, so no count to start from
    if (increases ? budget < warp.register_budget : budget > warp.register_budget) {
      undefined("setmaxnreg goes the wrong way from ", warp.register_budget, " registers");
    }
    const uint32_t available = warp.block->spare_registers + warp.register_budget;
    if (budget > available) return Flow::kRetry;
    warp.block->spare_registers = available - budget;
    warp.register_budget = budget;
    warp.cluster->changed = true;
    return Flow::kNext;
  });
}

}  // namespace

bool decode_synchronisation(Decoder& decoder) {
  return dispatch(decoder, {{"bar", decode_barrier},
                            {"barrier", decode_barrier},
                            {"fence", decode_fence},
                            {"membar", decode_fence},
                            {"griddepcontrol", decode_grid_dependency},
                            {"nanosleep", decode_sleep},
                            {"setmaxnreg", decode_set_register_budget}});
}

}  // namespace takt::emulator
