#include "takt/workload/workload.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

namespace takt::workload {
namespace {

constexpr size_t kOneLongIn = 10;

// SplitMix64's finaliser.
uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// One generator for each purpose, so that changing the lengths leaves the arrivals as they were.
enum class Purpose : uint8_t { kArrivals = 1, kInputs, kOutputs };

std::mt19937_64 generator(const Spec& spec, Purpose purpose) {
  return std::mt19937_64(mix(mix(spec.seed) + static_cast<uint64_t>(purpose)));
}

int32_t draw(const Lengths& lengths, int32_t tail_limit, std::mt19937_64& random) {
  if (lengths.sigma == 0) return std::uniform_int_distribution(lengths.least, lengths.most)(random);
  const double mu = std::log(lengths.mean()) - (lengths.sigma * lengths.sigma / 2);
  const double tokens = std::lognormal_distribution(mu, lengths.sigma)(random);
  return static_cast<int32_t>(std::clamp<double>(std::round(tokens), 1, std::max(tail_limit, 1)));
}

int32_t request_count(const Spec& spec) {
  if (spec.num_requests) return *spec.num_requests;
  const double wanted =
      std::max({100.0, 20 * spec.rate.value_or(0), 4.0 * spec.concurrency.value_or(0)});
  return static_cast<int32_t>(std::min<double>(wanted, kMaxRequests));
}

std::vector<Item> synthetic_items(const Spec& spec) {
  std::mt19937_64 inputs = generator(spec, Purpose::kInputs);
  std::mt19937_64 outputs = generator(spec, Purpose::kOutputs);
  std::vector<Item> items(request_count(spec));
  for (size_t i = 0; i < items.size(); ++i) {
    Item& item = items[i];
    const auto usual_input = static_cast<int32_t>(spec.input.mean());
    const int32_t least_input = spec.input.sigma > 0 ? usual_input : spec.input.most;
    item.output_tokens = draw(spec.output, spec.max_context - least_input, outputs);
    item.input_tokens = draw(spec.input, spec.max_context - item.output_tokens, inputs);
    if (spec.prefix_tokens > 0) item.prefix_ids = {i % spec.prefixes};
  }
  return items;
}

// In any unit, from 0.
std::vector<double> arrival_pattern(const Spec& spec, const std::vector<Item>& items) {
  std::mt19937_64 random = generator(spec, Purpose::kArrivals);
  std::gamma_distribution<double> gap(spec.burstiness);
  std::vector<double> times(items.size());
  for (size_t i = 1; i < items.size(); ++i) {
    times[i] = spec.trace ? to_seconds(items[i].due) : times[i - 1] + gap(random);
  }
  return times;
}

// The pattern is stretched to the exact mean rate: 100 Poisson arrivals alone would be 10% off.
Status set_arrivals(const Spec& spec, Workload& workload) {
  const std::vector<double> times = arrival_pattern(spec, workload.items);
  const auto gaps = static_cast<double>(times.size() - 1);
  if (times.back() == 0) {
    if (spec.trace && spec.rate) {
      return invalid_argument("these requests of the trace all arrive at once, so it has no rate");
    }
    workload.rate = spec.rate;
    return {};
  }
  const double seconds = spec.rate ? gaps / *spec.rate : times.back() / spec.speedup;
  if (seconds > to_seconds(kMaxSpan)) return invalid_argument("the run would take over a year");
  for (size_t i = 0; i < times.size(); ++i) {
    workload.items[i].due = std::chrono::round<Duration>(
        std::chrono::duration<double>(times[i] / times.back() * seconds));
  }
  workload.rate = spec.rate.value_or(gaps / seconds);
  return {};
}

// Every third request moves to the middle of the run, which keeps the mean rate and leaves traffic
// on both sides. A closed loop has no arrivals to interrupt, so there the burst is the whole run.
void add_burst(Workload& workload) {
  std::vector<Item>& items = workload.items;
  if (workload.concurrency > 0) {
    workload.concurrency = 0;
    for (Item& item : items) item.due = {};
    return;
  }
  workload.classes = {"before", "burst", "after"};
  const Duration middle = items.back().due / 2;
  for (size_t i = 0; i < items.size(); ++i) {
    items[i].group = items[i].due <= middle ? 0 : 2;
    if (i % 3 != 1 || i + 1 == items.size()) continue;
    items[i].group = 1;
    items[i].due = middle;
  }
  std::ranges::stable_sort(items, {}, &Item::due);
}

void add_long_prompts(const Spec& spec, Workload& workload) {
  workload.classes = {"short", "long"};
  std::vector<Item>& items = workload.items;
  double mean = 0;
  for (const Item& item : items) mean += item.input_tokens / static_cast<double>(items.size());
  for (size_t i = std::min(kOneLongIn, items.size()) / 2; i < items.size(); i += kOneLongIn) {
    const double room = std::max(spec.max_context - items[i].output_tokens, 1);
    items[i].group = 1;
    items[i].input_tokens =
        spec.long_input_tokens.value_or(static_cast<int32_t>(std::min(std::round(8 * mean), room)));
  }
}

void make_cold(Workload& workload) {
  workload.classes = {"first", "later"};
  workload.wants_warmup = false;
  const size_t first = std::max(workload.concurrency, 1);
  for (size_t i = 0; i < workload.items.size(); ++i) {
    workload.items[i].prefix_ids.clear();
    workload.items[i].group = i < first ? 0 : 1;
  }
}

Result<Workload> build_one(const Spec& spec) {
  Workload workload{.name = std::string(scenario_name(spec.scenario)),
                    .think_time = spec.think_time,
                    .prefix_block_tokens = spec.prefix_tokens};
  if (spec.trace) {
    const std::vector<Item>& all = spec.trace->items;
    const auto count = std::min<int64_t>(spec.num_requests.value_or(kMaxRequests), std::ssize(all));
    workload.items.assign(all.begin(), all.begin() + count);
    workload.prefix_block_tokens = spec.trace->prefix_block_tokens;
  } else {
    workload.items = synthetic_items(spec);
  }
  if (workload.items.empty()) return invalid_argument("the workload has no requests");
  if (spec.concurrency || (!spec.rate && !spec.trace)) {
    workload.concurrency = spec.concurrency.value_or(1);
  } else {
    TAKT_RETURN_IF_ERROR(set_arrivals(spec, workload));
  }
  if (spec.scenario == Scenario::kBurst) add_burst(workload);
  if (spec.scenario == Scenario::kMixed) add_long_prompts(spec, workload);
  if (spec.scenario == Scenario::kCold) make_cold(workload);
  return workload;
}

// From a quarter of the load to twice it, or with none given from 1 user to 16.
Status add_ramp(const Spec& spec, std::vector<Workload>& runs) {
  const bool open = !spec.concurrency && (spec.rate || spec.trace);
  const bool given = open || spec.concurrency;
  int32_t last_users = 0;
  for (const double factor : given ? std::vector{0.25, 0.5, 1.0, 1.5, 2.0}  //
                                   : std::vector{1.0, 2.0, 4.0, 8.0, 16.0}) {
    Spec stage = spec;
    if (open) {
      if (stage.rate) *stage.rate *= factor;
      stage.speedup *= factor;
    } else {
      stage.concurrency = static_cast<int32_t>(std::ceil(spec.concurrency.value_or(1) * factor));
      if (std::exchange(last_users, *stage.concurrency) == *stage.concurrency) continue;
    }
    TAKT_ASSIGN_OR_RETURN(Workload workload, build_one(stage));
    workload.name = open ? fmt::format("ramp {}x", factor) : fmt::format("ramp {}", last_users);
    workload.on_curve = true;
    runs.push_back(std::move(workload));
  }
  return {};
}

Status add_runs(Spec spec, Scenario scenario, std::vector<Workload>& runs) {
  spec.scenario = scenario;
  if (scenario == Scenario::kRamp) return add_ramp(spec, runs);
  TAKT_ASSIGN_OR_RETURN(Workload workload, build_one(spec));
  runs.push_back(std::move(workload));
  return {};
}

}  // namespace

std::vector<TokenId> make_prompt(const Workload& workload, size_t index, int32_t vocab_size,
                                 uint64_t salt) {
  const Item& item = workload.items.at(index);
  std::vector<TokenId> tokens;
  tokens.reserve(item.input_tokens);
  const auto append = [&](uint64_t name, int64_t count) {
    uint64_t state = mix(mix(salt) + name);
    for (count = std::min(count, item.input_tokens - std::ssize(tokens)); count > 0; --count) {
      state += 0x9e3779b97f4a7c15;
      tokens.push_back(static_cast<TokenId>(((mix(state) >> 32) * vocab_size) >> 32));
    }
  };
  // Even names are shared blocks and odd ones are requests, so that the two never meet.
  for (const uint64_t id : item.prefix_ids) append(2 * mix(id), workload.prefix_block_tokens);
  append((2 * index) + 1, item.input_tokens);
  return tokens;
}

Result<std::vector<Workload>> build(const Spec& spec) {
  std::vector<Workload> runs;
  if (spec.scenario != Scenario::kAll) {
    TAKT_RETURN_IF_ERROR(add_runs(spec, spec.scenario, runs));
    return runs;
  }
  Spec light = spec;
  light.rate.reset();
  light.concurrency = 1;
  light.num_requests = spec.num_requests.value_or(100);
  TAKT_RETURN_IF_ERROR(add_runs(light, Scenario::kCold, runs));
  TAKT_RETURN_IF_ERROR(add_runs(light, Scenario::kBaseline, runs));
  for (const Scenario scenario : {Scenario::kRamp, Scenario::kBurst, Scenario::kMixed}) {
    TAKT_RETURN_IF_ERROR(add_runs(spec, scenario, runs));
  }
  return runs;
}

Result<Workload> build_at_rate(Spec spec, double rate) {
  if (spec.scenario == Scenario::kRamp || spec.scenario == Scenario::kAll) {
    return invalid_argument(fmt::format("the scenario {} sets its own loads, so it has no capacity",
                                        scenario_name(spec.scenario)));
  }
  spec.rate = rate;
  spec.concurrency.reset();
  TAKT_ASSIGN_OR_RETURN(Workload workload, build_one(spec));
  workload.name = fmt::format("{:.5g}/s", rate);
  workload.rate = rate;
  workload.on_curve = true;
  return workload;
}

}  // namespace takt::workload
