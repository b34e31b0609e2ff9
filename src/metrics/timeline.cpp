#include "takt/metrics/timeline.h"

#include <algorithm>

#include "takt/core/check.h"

namespace takt {
namespace {

constexpr std::array<std::string_view, kAllTargets.size()> kTargetNames = {"ttft", "itl", "tpot",
                                                                           "e2e"};
constexpr std::array kTargetFields = {&Targets::ttft, &Targets::max_gap, &Targets::tpot,
                                      &Targets::e2e};

// Takes up to `wanted` out of `left`. Dividing a span this way keeps its sum exact.
Duration take(Duration wanted, Duration& left) {
  const Duration taken = std::clamp(wanted, Duration::zero(), left);
  left -= taken;
  return taken;
}

}  // namespace

std::string_view target_name(Target target) { return kTargetNames.at(static_cast<size_t>(target)); }

std::optional<Duration>& Targets::operator[](Target target) {
  return this->*kTargetFields.at(static_cast<size_t>(target));
}

const std::optional<Duration>& Targets::operator[](Target target) const {
  return this->*kTargetFields.at(static_cast<size_t>(target));
}

std::vector<Miss> Targets::misses(const Account& account) const {
  std::vector<Miss> found;
  const auto judge = [&](Target target, Duration value, const Parts& parts) {
    const std::optional<Duration>& limit = (*this)[target];
    if (limit && value > *limit) found.push_back({target, parts.largest()});
  };
  Parts gaps = account.whole;
  gaps -= account.first_token;
  judge(Target::kTtft, account.first_token.total(), account.first_token);
  judge(Target::kItl, account.worst_gap.total(), account.worst_gap);
  judge(Target::kTpot, account.tpot.value_or(Duration::zero()), gaps);
  judge(Target::kE2e, account.whole.total(), account.whole);
  return found;
}

Timeline::Timeline(TimePoint arrived, TimePoint queued, StepClocks& clocks, Duration transfer)
    : clocks_(&clocks), queued_(clocks.mark(queued)), reached_(queued) {
  account_.whole[Cause::kTokenize] = queued - arrived - transfer;
  account_.whole[Cause::kTransfer] = transfer;
  account_.first_token = account_.whole;
}

Duration Timeline::mark_scheduled(TimePoint at, int32_t prefill_tokens) {
  // The engine reads the clock once a step, maybe just before this request reached its inbox.
  at = std::max(at, reached_);
  charge(wait_in_queue(at), account_);
  account_.scheduled = true;
  prefill_tokens_ = prefill_tokens;
  reached_ = at;
  reading_ = clocks_->now();
  return account_.whole.queued();
}

void Timeline::mark_preempted(TimePoint at) {
  ++account_.preemptions;
  evicted_ = true;
  if (!preempted_at_) preempted_at_ = at;
}

void Timeline::mark_resumed() {
  evicted_ = false;
  resumed_ = true;
}

std::optional<Duration> Timeline::mark_token(TimePoint at) {
  at = std::max(at, reached_);
  const Parts wait = wait_for_token(at, true);
  if (tokens() == 0) clocks_->finish_prompt(reading_, prefill_tokens_);
  charge(wait, account_);
  resumed_ = false;
  if (!evicted_) preempted_at_.reset();
  reached_ = at;
  reading_ = clocks_->now();
  if (++account_.tokens == 1) return std::nullopt;
  account_.tpot = (account_.whole.total() - account_.first_token.total()) / (account_.tokens - 1);
  return wait.total();
}

Timing Timeline::timing() const {
  TAKT_CHECK(tokens() > 0);
  Timing timing{.tokenize = account_.whole[Cause::kTokenize],
                .queue = account_.whole.queued(),
                .ttft = account_.first_token.total(),
                .e2e = account_.whole.total(),
                .tpot = account_.tpot,
                .parts = account_.whole};
  const Duration transfer = account_.whole[Cause::kTransfer];
  if (transfer > Duration::zero()) timing.transfer = transfer;
  timing.prefill = timing.ttft - timing.tokenize - transfer - timing.queue;
  if (tokens() > 1) {
    timing.max_gap = account_.worst_gap.total();
    timing.max_gap_cause = account_.worst_gap.largest();
  }
  return timing;
}

Account Timeline::account(TimePoint end) const {
  Account account = account_;
  if (end <= reached_) return account;
  charge(account.scheduled ? wait_for_token(end, false) : wait_in_queue(end), account);
  return account;
}

Parts Timeline::wait_in_queue(TimePoint end) const {
  const StepClocks::Reading& now = clocks_->now();
  const StepClocks::Reading then = queued_->reading.value_or(now);
  Duration left = end - reached_;
  Parts wait;
  wait[Cause::kQueueSlots] = take(now.no_slot - then.no_slot, left);
  wait[Cause::kQueueMemory] = take(now.no_memory - then.no_memory, left);
  wait[Cause::kQueueBehind] = left;
  return wait;
}

Parts Timeline::wait_for_token(TimePoint end, bool token_came) const {
  const StepClocks::Reading& now = clocks_->now();
  Duration left = end - reached_;
  Parts wait;
  // A token from a step that was in flight at the preemption was not delayed by it.
  if (preempted_at_ && (resumed_ || !token_came)) {
    wait[Cause::kPreempted] = take(end - *preempted_at_, left);
  } else if (const int64_t all = now.prefill_tokens - reading_.prefill_tokens; all > 0) {
    // Prompts that share steps share their prefill time by tokens.
    int64_t others = all - (tokens() == 0 ? prefill_tokens_ : 0);
    // How far an unfinished prompt has got is not known, but the prompts that passed it are.
    if (tokens() == 0 && !token_came) {
      others = std::clamp(clocks_->finished_tokens_since(reading_), others, all);
    }
    const double share = static_cast<double>(others) / static_cast<double>(all);
    wait[Cause::kOthersPrefill] =
        take(std::chrono::round<Duration>((now.prefill - reading_.prefill) * share), left);
  }
  wait[tokens() == 0 ? Cause::kPrefill : Cause::kDecode] = left;
  return wait;
}

void Timeline::charge(const Parts& wait, Account& account) const {
  account.whole += wait;
  if (tokens() == 0) {
    account.first_token = account.whole;
  } else if (wait.total() > account.worst_gap.total()) {
    account.worst_gap = wait;
    account.worst_gap_end = account.whole.total();
  }
}

}  // namespace takt
