#include "watch/knowledge.h"

#include "isa/float_formats.h"

namespace takt::emulator {
namespace {

TAKT_MULTIVERSION void take_larger(uint32_t* __restrict into, const uint32_t* __restrict from,
                                   size_t count) {
  for (size_t first = 0; first < count; first += kWarpSize) {
    for (size_t i = 0; i < kWarpSize; ++i) {
      into[first + i] = std::max(into[first + i], from[first + i]);
    }
  }
}

}  // namespace

void Times::make_room(uint32_t agent) {
  if (agent >= times_.size()) times_.resize(round_up(agent + 1, kWarpSize));
}

void Times::raise(Stamp stamp) {
  make_room(stamp.agent);
  times_[stamp.agent] = std::max(times_[stamp.agent], stamp.time);
}

// A thread's stamp is its present, so nothing here is later.
void Times::raise(Stamp first, LaneMask lanes) {
  make_room(first.agent);
  uint32_t* times = &times_[first.agent];
  if (lanes == kAllLanes) {
    std::fill_n(times, kWarpSize, first.time);
  } else {
    for_each_lane(lanes, [&](int lane) { times[lane] = first.time; });
  }
}

void Times::join(const Times& other) {
  if (other.empty()) return;
  make_room(static_cast<uint32_t>(other.times_.size() - 1));
  take_larger(times_.data(), other.times_.data(), other.times_.size());
}

void Knowledge::clear() {
  for (Times* part : {&times, &proxied, &released, &published}) part->clear();
  other_clusters.clear();
  has_waited = false;
}

void Knowledge::join(const Knowledge& other, Scope scope) {
  times.join(other.times);
  proxied.join(other.proxied);
  released.join(other.released);
  published.join(other.published);
  has_waited = has_waited || other.has_waited;
  if (scope != Scope::kDevice) return;
  for (const auto& [cluster, theirs] : other.other_clusters) other_clusters[cluster].join(theirs);
}

Knowledge Knowledge::fenced() const {
  Knowledge part{.times = released, .released = released, .published = published};
  if (!published.empty()) part.other_clusters = other_clusters;
  return part;
}

}  // namespace takt::emulator
