#include "watch/ordering.h"

namespace takt::emulator {
namespace {

// A cluster's agents are its threads, then each warp's queues, then the mbarriers that copies use.
constexpr uint32_t kQueues = 4;

}  // namespace

void Ordering::start_launch() {
  flags_.clear();
  barriers_.clear();
}

void Ordering::start_cluster(const Cluster& cluster) {
  cluster_ = cluster.number;
  has_fenced_ = false;
  // The next cluster has the same barriers, so they keep their memory.
  for (auto& [name, barrier] : barriers_) {
    barrier.arrived.clear();
    barrier.completed.clear();
    barrier.last_copy = {};
  }
  warps_.resize(cluster.blocks.size() * cluster.blocks.front().warps.size());
  agents_ = static_cast<uint32_t>(warps_.size()) * (kWarpSize + kQueues);
  for (WarpOrder& order : warps_) {
    order.time = 1;
    order.views.resize(1);
    order.views.front().lanes = kAllLanes;
    order.views.front().known.clear();
    order.seen.clear();
    order.seers = 0;
  }
}

Stamp Ordering::in_queue(const Warp& warp, Queue queue, uint32_t ticket) const {
  // A wgmma belongs to the whole warpgroup, so any of its warps may wait for it.
  const uint32_t owner =
      warp.number - (queue == Queue::kProducts ? warp.index % kWarpgroupWarps : 0);
  const auto threads = static_cast<uint32_t>(warps_.size()) * kWarpSize;
  return {threads + (owner * kQueues) + static_cast<uint32_t>(queue), ticket};
}

// Changes what these lanes know, and parts them from other lanes that knew the same.
template <class F>
void Ordering::update(const Warp& warp, LaneMask lanes, F change) {
  std::vector<View>& views = warps_[warp.number].views;
  for (size_t i = 0, count = views.size(); i < count; ++i) {
    if ((views[i].lanes & lanes) == 0) continue;
    if (const LaneMask others = views[i].lanes & ~lanes) {
      views.push_back({others, views[i].known});
    }
    views[i].lanes &= lanes;
    change(views[i].known);
  }
}

void Ordering::give(const Warp& warp, LaneMask lanes, Semantics semantics, Knowledge& to) {
  for (const View& view : views(warp)) {
    if ((view.lanes & lanes) == 0) continue;
    if (semantics.releases) {
      to.join(view.known);
    } else if (!view.known.released.empty()) {
      to.join(view.known.fenced());
    }
  }
  if (!semantics.releases) return;
  to.times.raise(now(warp), lanes);
  ++warps_[warp.number].time;
}

void Ordering::take(const Warp& warp, LaneMask lanes, Semantics semantics, const Knowledge& from) {
  if (semantics.acquires) {
    return update(warp, lanes, [&](Knowledge& known) { known.join(from, semantics.scope); });
  }
  warps_[warp.number].seen.join(from, semantics.scope);
  warps_[warp.number].seers |= lanes;
}

void Ordering::await(const Warp& warp, LaneMask lanes, Stamp operation) {
  if (operation.time == 0) return;
  update(warp, lanes, [&](Knowledge& known) { known.times.raise(operation); });
}

void Ordering::gather(const Warp& warp, LaneMask lanes) {
  WarpOrder& order = warps_[warp.number];
  update(warp, lanes, [](Knowledge&) {});
  View* kept = nullptr;
  for (View& view : order.views) {
    if ((view.lanes & lanes) == 0) continue;
    if (kept == nullptr) {
      kept = &view;
    } else {
      kept->known.join(view.known);
      kept->lanes |= std::exchange(view.lanes, 0);
    }
  }
  kept->known.times.raise(now(warp), lanes);
  ++order.time;
  std::erase_if(order.views, [](const View& view) { return view.lanes == 0; });
}

void Ordering::fence(const Warp& warp, LaneMask lanes, Semantics semantics) {
  WarpOrder& order = warps_[warp.number];
  if (semantics.acquires) take(warp, lanes & order.seers, semantics, order.seen);
  if (!semantics.releases) return;
  update(warp, lanes, [&](Knowledge& known) {
    known.released.join(known.times);
    known.released.raise(now(warp), lanes);
    if (semantics.scope == Scope::kDevice) known.published = known.released;
  });
  ++order.time;
  has_fenced_ = true;
}

void Ordering::fence_async_proxy(const Warp& warp, LaneMask lanes) {
  update(warp, lanes, [&](Knowledge& known) {
    known.proxied.join(known.times);
    known.proxied.raise(now(warp), lanes);
  });
  ++warps_[warp.number].time;
}

void Ordering::await_earlier_kernels(const Warp& warp, LaneMask lanes) {
  update(warp, lanes, [](Knowledge& known) { known.has_waited = true; });
}

void Ordering::arrive(const Warp& warp, LaneMask lanes, const void* barrier, Semantics semantics) {
  give(warp, lanes, semantics, barriers_[barrier].arrived);
}

Stamp Ordering::start_copy(const void* barrier) {
  Stamp& copy = barriers_[barrier].last_copy;
  if (copy.time++ == 0) copy.agent = agents_++;
  return copy;
}

void Ordering::deliver(const void* barrier, Stamp copy) {
  barriers_[barrier].arrived.times.raise(copy);
}

void Ordering::complete(const void* barrier) {
  Barrier& state = barriers_[barrier];
  state.completed = state.arrived;
}

void Ordering::pass(const Warp& warp, LaneMask lanes, const void* barrier, Semantics semantics) {
  take(warp, lanes, semantics, barriers_[barrier].completed);
}

// All that a flag keeps of an earlier cluster is what was published at the device's scope.
Knowledge& Ordering::enter(Flag& flag) const {
  if (std::exchange(flag.cluster, cluster_) != cluster_) {
    flag.known = Knowledge{.other_clusters = std::move(flag.known.other_clusters)};
  }
  return flag.known;
}

void Ordering::read_flag(const Warp& warp, int lane, const void* flag, Semantics semantics) {
  if (flags_.empty()) return;
  const auto found = flags_.find(flag);
  if (found != flags_.end()) take(warp, kLaneBit[lane], semantics, enter(found->second));
}

void Ordering::write_flag(const Warp& warp, int lane, const void* flag, Semantics semantics) {
  if (!semantics.releases && !has_fenced_) return;
  Knowledge given;
  give(warp, kLaneBit[lane], semantics, given);
  if (given.times.empty()) return;
  Knowledge& known = enter(flags_[flag]);
  known.join(given, semantics.scope);
  if (semantics.scope != Scope::kDevice) return;
  known.other_clusters[cluster_].join(semantics.releases ? given.times : given.published);
}

}  // namespace takt::emulator
