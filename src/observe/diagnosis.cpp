#include "diagnosis.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace takt {
namespace {

using enum Cause;

// A prompt is long at this many times the median, or at this length whatever the others are.
constexpr int32_t kLongPromptRatio = 4;
constexpr int32_t kLongPromptTokens = 2048;
// A burst has at least this many arrivals, at this many times the rate around it, and so many
// standard deviations above it that chance does not explain them.
constexpr int64_t kCrowd = 8;
constexpr double kBurstRatio = 3;
constexpr double kBurstDeviations = 4;
constexpr Duration kMaxBurstReach = std::chrono::seconds(15);
constexpr int kSurroundings = 10;  // times the burst's own window
// A gap that no prompt explains is a stall at this many times the request's mean gap.
constexpr int kStallRatio = 3;

Duration overlap(Period a, Period b) {
  return std::max(std::min(a.end, b.end) - std::max(a.begin, b.begin), Duration::zero());
}

Period prefill_period(const RequestRecord& request) {
  const Parts& parts = request.account.first_token;
  return {request.arrived_at + parts[kTokenize] + parts[kTransfer] + parts.queued(),
          request.arrived_at + parts.total()};
}

TimePoint arrival(const RequestRecord* request) { return request->arrived_at; }

bool is_stall(const Wait& wait) {
  const Account& account = wait.request->account;
  if (account.tokens < 3) return false;
  // The mean of the other gaps, since one stall can be most of a short answer's time.
  const Duration usual = (account.whole[kDecode] - wait.parts[kDecode]) / (account.tokens - 2);
  return wait.parts[kDecode] > kStallRatio * usual;
}

}  // namespace

int32_t uncached_tokens(const RequestRecord& request) {
  return request.prompt_tokens - request.cached_tokens - request.imported_tokens;
}

Wait first_token_wait(const RequestRecord& request) {
  const Parts& parts = request.account.first_token;
  return {.request = &request, .parts = parts, .end = request.arrived_at + parts.total()};
}

Wait worst_gap_wait(const RequestRecord& request) {
  return {.request = &request,
          .parts = request.account.worst_gap,
          .end = request.arrived_at + request.account.worst_gap_end};
}

bool Finding::held_by_budget() const {
  const Duration queued = wait.parts[kQueueBehind];
  return queued > wait.parts[kOthersPrefill] && (!load || 2 * load->no_budget > queued);
}

Diagnosis::Diagnosis(const Snapshot& snapshot) : snapshot_(snapshot) {
  std::vector<int32_t> lengths;
  for (const auto& request : snapshot.requests) {
    if (request->outcome == Outcome::kInvalid) continue;
    arrivals_.push_back(request.get());
    if (request->prompt_tokens > 0) lengths.push_back(uncached_tokens(*request));
  }
  std::ranges::stable_sort(arrivals_, {}, arrival);
  std::ranges::sort(lengths);
  if (!lengths.empty()) usual_prompt_ = lengths[(lengths.size() - 1) / 2];
}

Finding Diagnosis::of(const Wait& wait) const {
  Finding finding{.wait = wait, .load = load_in(wait.period())};
  // Causes that have the same remedy count together.
  Parts parts = wait.parts;
  parts[kQueueBehind] += std::exchange(parts[kOthersPrefill], {});
  // Lowering max-num-seqs below the running batch also preempts.
  const bool for_slots = finding.load && finding.load->no_slot > finding.load->no_memory;
  parts[for_slots ? kQueueSlots : kQueueMemory] += std::exchange(parts[kPreempted], {});

  switch (parts.largest()) {
    case kTokenize:
      finding.incident = Incident::kTokenizing;
      break;
    case kTransfer:
      finding.incident = Incident::kTransfer;
      break;
    case kQueueSlots:
      finding.incident = Incident::kFullBatch;
      finding.burst = burst_around(*wait.request);
      break;
    case kQueueMemory:
    case kPreempted:
      finding.incident = Incident::kKvShortage;
      break;
    case kQueueBehind:
    case kOthersPrefill:
      finding.incident = contention(finding);
      break;
    case kPrefill:
      finding.incident = is_long(*wait.request) ? Incident::kOwnLongPrompt : Incident::kOwnPrompt;
      break;
    case kDecode:
      finding.incident = is_stall(wait) ? Incident::kStall : Incident::kDecoding;
      break;
  }
  return finding;
}

// Whose prompts the steps went to. Each counts with the share of it that fell within the wait.
Incident Diagnosis::contention(Finding& finding) const {
  const Wait& wait = finding.wait;
  double all_tokens = 0;
  double long_tokens = 0;
  double most_tokens = 0;
  for (const RequestRecord* other : arrivals_) {
    if (other->arrived_at >= wait.end) break;
    if (other == wait.request || !other->account.scheduled) continue;
    const Period prefill = prefill_period(*other);
    const Duration shared = overlap(prefill, wait.period());
    if (shared == Duration::zero()) continue;
    const double tokens =
        uncached_tokens(*other) * to_seconds(shared) / to_seconds(prefill.end - prefill.begin);
    ++finding.rivals;
    all_tokens += tokens;
    if (is_long(*other)) long_tokens += tokens;
    if (tokens <= most_tokens) continue;
    most_tokens = tokens;
    finding.culprit = other;
  }
  finding.rival_tokens = std::llround(all_tokens);

  const std::optional<EngineLoad>& load = finding.load;
  if (finding.held_by_budget() && load && 2 * load->decode_tokens > load->all_tokens) {
    return Incident::kFullSteps;
  }
  const RequestRecord* culprit = finding.culprit;
  const bool is_gap = wait.end > first_token_wait(*wait.request).end;
  const bool culprit_is_long = culprit != nullptr && is_long(*culprit);
  finding.burst = burst_around(is_gap && culprit != nullptr ? *culprit : *wait.request);
  // One prompt that outweighs the whole burst would have done the harm without it.
  const bool outweighs = culprit_is_long && finding.burst &&
                         2 * int64_t{uncached_tokens(*culprit)} > finding.burst->tokens;
  if (finding.burst && !outweighs) return Incident::kBurst;
  // Behind a queue of prompts that are all long, the queue is the fault.
  const bool crowded = finding.rivals >= kCrowd && !is_gap;
  if (culprit_is_long && 2 * long_tokens > all_tokens &&
      !(crowded && usual_prompt_ >= kLongPromptTokens)) {
    return Incident::kLongPrompt;
  }
  return crowded ? Incident::kOverload : Incident::kPrompts;
}

bool Diagnosis::is_long(const RequestRecord& request) const {
  return uncached_tokens(request) >=
         std::min<int64_t>(kLongPromptTokens, int64_t{kLongPromptRatio} * usual_prompt_);
}

// A burst that delays a request lasts about as long as that delay, which so gives the scales to
// try.
std::optional<Burst> Diagnosis::burst_around(const RequestRecord& request) const {
  if (arrivals_.empty()) return std::nullopt;
  const Period known = {arrivals_.front()->arrived_at, snapshot_.taken_at};
  const auto around = [&](Duration reach) {
    return Period{request.arrived_at - reach, request.arrived_at + reach};
  };
  const auto arrived_in = [&](Period period) {
    return std::span(std::ranges::lower_bound(arrivals_, period.begin, {}, arrival),
                     std::ranges::upper_bound(arrivals_, period.end, {}, arrival));
  };
  const Duration delay = request.account.first_token.total();
  for (const Duration scale : {delay / 4, delay, delay * 4}) {
    const Duration reach = std::min(scale, kMaxBurstReach);
    const auto crowd = arrived_in(around(reach));
    const double inside = to_seconds(overlap(around(reach), known));
    const double outside = to_seconds(overlap(around(reach * kSurroundings), known)) - inside;
    if (std::ssize(crowd) < kCrowd || outside <= inside / 2) continue;

    const size_t others = arrived_in(around(reach * kSurroundings)).size() - crowd.size();
    const double rate = static_cast<double>(others) / outside;
    const double expected = rate * inside;
    const double least =
        std::max(kBurstRatio * expected, expected + (kBurstDeviations * std::sqrt(expected)));
    if (static_cast<double>(crowd.size()) < least) continue;
    Burst burst{.requests = std::ssize(crowd),
                .arrivals = {crowd.front()->arrived_at, crowd.back()->arrived_at},
                .rate_around = rate};
    for (const RequestRecord* one : crowd) burst.tokens += uncached_tokens(*one);
    return burst;
  }
  return std::nullopt;
}

std::optional<EngineLoad> Diagnosis::load_in(Period period) const {
  const std::vector<StepRecord>& steps = snapshot_.steps;
  std::optional<EngineLoad> found;
  auto step = std::ranges::upper_bound(steps, period.begin, {}, &StepRecord::finished_at);
  for (; step != steps.end() && step->started_at < period.end; ++step) {
    EngineLoad& load = found ? *found : found.emplace();
    const Duration took = step->finished_at - step->started_at;
    load.sequences = std::max(load.sequences, step->sequences);
    load.waiting = std::max(load.waiting, step->waiting);
    load.prefill_tokens = std::max(load.prefill_tokens, step->tokens - step->decode_tokens);
    load.kv_cache_usage = std::max(load.kv_cache_usage, step->kv_cache_usage);
    load.longest_step = std::max(load.longest_step, took);
    load.all_tokens += step->tokens;
    load.decode_tokens += step->decode_tokens;
    if (step->block == QueueBlock::kBudget) load.no_budget += took;
    if (step->block == QueueBlock::kSlots) load.no_slot += took;
    if (step->block == QueueBlock::kMemory) load.no_memory += took;
  }
  return found;
}

}  // namespace takt
