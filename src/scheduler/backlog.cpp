#include "takt/scheduler/backlog.h"

#include <algorithm>
#include <optional>

#include "takt/core/check.h"

namespace takt {

void Backlog::open_share(Sequence& sequence) {
  TAKT_CHECK(sequence.request.tenant_weight > 0);
  sequence.share = &shares_[sequence.request.tenant];
  sequence.share->weight = sequence.request.tenant_weight;
  ++sequence.share->sequences;
}

void Backlog::close_share(const Sequence& sequence) {
  if (--sequence.share->sequences == 0) shares_.erase(sequence.request.tenant);
}

void Backlog::insert(Sequence& sequence) {
  const Request& request = sequence.request;
  const auto [entry, is_new] = lanes_.try_emplace({request.priority, request.tenant});
  Lane& lane = entry->second;
  if (is_new) {
    lane.priority = request.priority;
    lane.share = sequence.share;
    if (lane.share->lanes == 0) join_contest(*lane.share);
    ++lane.share->lanes;
  }
  // A stream that was cut off has a reader waiting on it, so it counts as older than any prompt.
  const bool streaming = sequence.known() > sequence.prompt_length;
  sequence.since = streaming ? TimePoint::min() : request.arrived_at;
  sequence.lane = &lane;
  (streaming ? lane.set_aside : lane.hopeful).insert(&sequence);
  by_rank_.insert(&sequence);
}

void Backlog::erase(Sequence& sequence) {
  if (sequence.lane == nullptr) return;
  set_work(sequence, {});
  Lane& lane = *std::exchange(sequence.lane, nullptr);
  by_rank_.erase(&sequence);
  if (lane.hopeful.erase(&sequence) == 0) lane.set_aside.erase(&sequence);
  if (!lane.hopeful.empty() || !lane.set_aside.empty()) return;
  --lane.share->lanes;
  lanes_.erase({sequence.request.priority, sequence.request.tenant});
}

void Backlog::set_position(Sequence& sequence, int32_t position) {
  const int64_t tokens = sequence.known() - position;
  set_work(sequence, {.seats = sequence.state == Sequence::State::kWaiting ? 1 : 0,
                      .tokens = tokens,
                      .pairs = (tokens * position) + (tokens * (tokens + 1) / 2)});
}

void Backlog::set_aside(Sequence& sequence) {
  sequence.lane->set_aside.insert(sequence.lane->hopeful.extract(&sequence));
}

// A tenant earns no credit while it asks for nothing, and owes nothing for what nobody else wanted.
void Backlog::join_contest(Share& share) {
  std::optional<double> least;
  for (const auto& [tenant, other] : shares_) {
    if (other.lanes > 0) least = std::min(least.value_or(other.tokens), other.tokens);
  }
  if (least) {
    share.tokens = std::max(share.tokens, *least);
    return;
  }
  for (auto& [tenant, other] : shares_) other.tokens = 0;
}

void Backlog::set_work(Sequence& sequence, const Work& work) {
  const Work added = work - std::exchange(sequence.work, work);
  sequence.lane->work += added;
  work_ += added;
}

}  // namespace takt
