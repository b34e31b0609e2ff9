#include "tests/engine/scenario.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>

#include "tests/engine/oracle.h"

namespace takt {
namespace {

using std::chrono::milliseconds;

// Stands for any policy to come: an order and a budget that change with every step.
constexpr Policy kErratic = {
    .budget =
        [](const Outlook& outlook) {
          if (outlook.running == 0) return Budget{};
          Dice dice(outlook.start.time_since_epoch().count());
          return Budget{.tokens = dice.roll(outlook.streams.empty() ? 1 : 0, 40),
                        .seats = dice.roll(0, 3),
                        .time = milliseconds(dice.roll(0, 9))};
        },
    .order =
        [](const Outlook& outlook, const Budget& /*budget*/) {
          Dice dice(outlook.start.time_since_epoch().count() + 1);
          Order order;
          for (Sequence* sequence : outlook.backlog.by_rank()) {
            const int32_t at = dice.roll(0, static_cast<int32_t>(order.turns.size()));
            order.turns.insert(order.turns.begin() + at, {.sequence = sequence});
          }
          order.turns.resize(dice.roll(1, static_cast<int32_t>(order.turns.size())));
          return order;
        },
};

// Wrong, since every step takes a tick or two, so the cost model is always being corrected.
class SteepCost : public StepCost {
 public:
  Duration predict(const StepShape& shape) const override {
    return std::chrono::microseconds(500 + (200 * shape.tokens) + (2 * shape.chunk_pairs));
  }
};

void draw_live_limits(Dice& dice, EngineConfig& config) {
  const auto target = [&](int32_t odds, int32_t longest_ms) -> std::optional<Duration> {
    if (!dice.one_in(odds)) return std::nullopt;
    return std::chrono::microseconds(dice.roll(100, longest_ms * 1000));
  };
  SchedulerConfig& scheduler = config.scheduler;
  scheduler.max_num_seqs = dice.roll(1, 8);
  scheduler.max_num_batched_tokens = dice.one_in(4) ? dice.roll(1, 4) : dice.roll(5, 40);
  scheduler.enable_chunked_prefill = !dice.one_in(4);
  scheduler.max_queue_time = dice.one_in(5) ? milliseconds(dice.roll(1, 80)) : Duration::max();
  scheduler.policy = dice.one_in(3) ? SchedulingPolicy::kFcfs : SchedulingPolicy::kTargets;
  if (dice.one_in(8)) scheduler.policy = SchedulingPolicy::kStatic;
  scheduler.ttft_target = target(2, dice.one_in(2) ? 3 : 40);
  scheduler.itl_target = target(2, 5);
  scheduler.tpot_target = target(5, 4);
  scheduler.num_speculative_tokens = dice.one_in(2) ? dice.roll(1, 6) : 0;
  config.max_num_waiting_reqs = dice.one_in(4) ? dice.roll(0, 4) : 100;
  config.max_num_waiting_tokens = dice.one_in(4) ? dice.roll(0, 40) : 10'000;
}

EngineConfig draw_config(Dice& dice) {
  EngineConfig config;
  SchedulerConfig& scheduler = config.scheduler;
  scheduler.block_size = dice.one_in(8) ? 16 : dice.roll(1, 5);
  scheduler.num_blocks = dice.roll(1, 72 / scheduler.block_size);
  scheduler.enable_prefix_caching = !dice.one_in(5);
  if (!dice.one_in(4)) config.cost = std::make_shared<SteepCost>();
  draw_live_limits(dice, config);
  return config;
}

// Most prompts start as an earlier conversation did, its answer included. Their own tokens are
// only 0 and 1, so that equal blocks also turn up under different prefixes.
std::vector<TokenId> draw_prompt(Dice& dice, int32_t length,
                                 const std::vector<std::vector<TokenId>>& conversations) {
  std::vector<TokenId> prompt;
  if (!conversations.empty() && !dice.one_in(4)) {
    prompt = conversations[dice.roll(0, static_cast<int32_t>(conversations.size()) - 1)];
    prompt.resize(std::min<size_t>(prompt.size(), dice.one_in(2) ? length : dice.roll(0, length)));
  }
  while (std::ssize(prompt) < length) prompt.push_back(dice.roll(0, 1));
  return prompt;
}

Request draw_request(Dice& dice, const SchedulerConfig& config, int32_t tick,
                     const std::vector<std::vector<TokenId>>& conversations) {
  const int32_t capacity = config.num_blocks * config.block_size;
  const auto token = [&] { return dice.roll(0, Oracle::kVocabulary - 1); };
  Request request;
  const int32_t length = dice.roll(1, dice.one_in(4) ? capacity : (capacity / 4) + 1);
  request.prompt = draw_prompt(dice, length, conversations);
  request.max_tokens = dice.roll(1, capacity - length + 2);  // the largest is one too many
  request.min_tokens = dice.one_in(3) ? dice.roll(0, request.max_tokens) : 0;
  request.sampling.logprobs = dice.one_in(4) ? -1 : dice.roll(0, 2);
  request.prompt_logprobs = request.sampling.logprobs >= 0 && dice.one_in(5);
  for (int32_t n = dice.roll(0, 2); n > 0; --n) request.stop_tokens.push_back(token());
  // The larger bias makes an answer mostly one token, so that guesses at it are mostly right.
  if (dice.one_in(2)) {
    request.logit_bias.push_back({.token = token(), .bias = dice.one_in(3) ? 0.25F : 0.75F});
  }
  if (dice.one_in(4)) request.priority = dice.roll(-1, 1);
  if (dice.one_in(4)) request.tenant = dice.roll(1, 2);
  request.tenant_weight = 1 + request.tenant;
  request.queued_at = time_of(tick);
  request.arrived_at = time_of(tick - dice.roll(0, 3));
  if (dice.one_in(8)) request.deadline = time_of(tick + dice.roll(0, 60));
  return request;
}

void draw_workload(Dice& dice, Scenario& scenario) {
  std::vector<std::vector<TokenId>> conversations;
  const int32_t widest_gap = dice.one_in(2) ? 3 : 30;
  int32_t tick = 0;
  RequestId next_id = 1;
  for (int32_t n = dice.roll(1, 20); n > 0; --n) {
    tick += dice.roll(0, widest_gap);
    Scenario::Submission submission{.tick = tick};
    Request request = draw_request(dice, scenario.config.scheduler, tick, conversations);
    for (int32_t copies = dice.one_in(6) ? dice.roll(2, 3) : 1; copies > 0; --copies) {
      request.id = request.sampling.seed = next_id++;
      submission.requests.push_back(request);
      while (dice.one_in(6)) {
        scenario.cancels.push_back({.tick = tick + dice.roll(0, 50), .id = request.id});
      }
    }
    std::vector<TokenId>& conversation = conversations.emplace_back(request.prompt);
    std::ranges::copy(Oracle::solo_run(request).tokens, std::back_inserter(conversation));
    scenario.submissions.push_back(std::move(submission));
  }
}

}  // namespace

TimePoint time_of(int32_t tick) { return TimePoint() + milliseconds(1000 + tick); }

Scenario draw_scenario(Dice& dice) {
  Scenario scenario;
  scenario.config = draw_config(dice);
  scenario.depth = dice.roll(1, 2);
  if (dice.one_in(6)) scenario.own_policy = kErratic;
  for (int32_t tick = 0, n = dice.one_in(3) ? dice.roll(1, 6) : 0; n > 0; --n) {
    tick += dice.roll(0, 40);
    scenario.reconfigurations.push_back({.tick = tick, .config = scenario.config});
    draw_live_limits(dice, scenario.reconfigurations.back().config);
  }
  draw_workload(dice, scenario);
  if (dice.one_in(4)) scenario.sample_failure_odds = dice.roll(5, 50);
  if (dice.one_in(10)) scenario.fault_tick = dice.roll(0, 100);
  if (dice.one_in(10)) scenario.shutdown_tick = dice.roll(0, 100);
  return scenario;
}

}  // namespace takt
