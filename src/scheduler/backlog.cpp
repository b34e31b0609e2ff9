#include "takt/scheduler/backlog.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <optional>

#include "takt/core/check.h"

namespace takt {
namespace {

Work work_from(const Sequence& sequence, int32_t position) {
  const int64_t tokens = sequence.known() - position;
  return {.seats = sequence.state == Sequence::State::kWaiting ? 1 : 0,
          .tokens = tokens,
          .pairs = (tokens * position) + (tokens * (tokens + 1) / 2)};
}

int32_t common_prefix(const Sequence& a, const Sequence& b) {
  if (a.request.tenant != b.request.tenant) return 0;
  return static_cast<int32_t>(std::ranges::mismatch(a.tokens, b.tokens).in1 - a.tokens.begin());
}

}  // namespace

bool ByText::operator()(const Sequence* a, const Sequence* b) const {
  if (a->request.tenant != b->request.tenant) return a->request.tenant < b->request.tenant;
  const size_t bytes = std::min(a->tokens.size(), b->tokens.size()) * sizeof(TokenId);
  const int order = std::memcmp(a->tokens.data(), b->tokens.data(), bytes);
  if (order != 0) return order < 0;
  return std::pair(a->known(), a->arrival) < std::pair(b->known(), b->arrival);
}

void Backlog::open_share(Sequence& sequence) {
  TAKT_CHECK(sequence.request.tenant_weight > 0);
  sequence.share = &shares_[sequence.request.tenant];
  sequence.share->weight = sequence.request.tenant_weight;
  ++sequence.share->sequences;
}

void Backlog::close_share(const Sequence& sequence) {
  if (--sequence.share->sequences == 0) shares_.erase(sequence.request.tenant);
}

void Backlog::insert(Sequence& sequence, TimePoint now) {
  const Request& request = sequence.request;
  const auto [entry, is_new] = lanes_.try_emplace({request.priority, request.tenant});
  Lane& lane = entry->second;
  if (is_new) {
    lane.priority = request.priority;
    lane.share = sequence.share;
    lane.turn_at = now;
    if (lane.share->lanes == 0) join_contest(*lane.share);
    ++lane.share->lanes;
  }
  // A stream that was cut off has a reader waiting on it, so it counts as older than any prompt.
  const bool streaming = sequence.known() > sequence.prompt_length;
  sequence.since = streaming ? TimePoint::min() : request.arrived_at;
  sequence.lane = &lane;
  (streaming ? lane.set_aside : lane.hopeful).insert(&sequence);
  by_rank_.insert(&sequence);
  find_shared_tokens(sequence);
}

void Backlog::find_shared_tokens(Sequence& sequence) {
  const auto at = sequence.by_text = by_text_.insert(&sequence).first;
  const auto next = std::next(at);
  sequence.shared_tokens =
      std::max(at == by_text_.begin() ? 0 : common_prefix(sequence, **std::prev(at)),
               next == by_text_.end() ? 0 : common_prefix(sequence, **next));
}

void Backlog::erase(Sequence& sequence) {
  if (sequence.lane == nullptr) return;
  set_work(sequence, {});
  Lane& lane = *std::exchange(sequence.lane, nullptr);
  by_rank_.erase(&sequence);
  by_text_.erase(sequence.by_text);
  if (lane.hopeful.erase(&sequence) == 0) lane.set_aside.erase(&sequence);
  if (!lane.hopeful.empty() || !lane.set_aside.empty()) return;
  --lane.share->lanes;
  lanes_.erase({sequence.request.priority, sequence.request.tenant});
}

void Backlog::set_position(Sequence& sequence, int32_t position, int32_t later) {
  sequence.work_alone = work_from(sequence, position);
  set_work(sequence, work_from(sequence, std::max(position, later)));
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
