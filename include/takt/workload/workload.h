#pragma once

// The requests of a run, as `takt bench` sends them and `takt plan` simulates them.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/status.h"
#include "takt/core/time.h"

namespace takt::workload {

inline constexpr int32_t kMaxTokens = 1 << 24;
inline constexpr int32_t kMaxRequests = 10'000'000;
inline constexpr Duration kMaxSpan = std::chrono::hours(24 * 366);

struct Item {
  Duration due{};  // from the start of the run; unused in a closed loop
  int32_t input_tokens = 1;
  int32_t output_tokens = 1;
  // Name the prompt's leading blocks, of Workload::prefix_block_tokens each. Equal ids stand for
  // equal tokens; whatever follows the blocks is this prompt's alone.
  std::vector<uint64_t> prefix_ids;
  int32_t group = 0;  // indexes Workload::classes
};

struct Workload {
  std::string name;
  std::vector<Item> items;  // in order of arrival
  std::vector<std::string> classes = {"all"};
  // Above 0, a closed loop: so many users each take the next item `think_time` after their last.
  int32_t concurrency = 0;
  Duration think_time{};
  std::optional<double> rate;  // the mean arrival rate of an open loop, unless all come at once
  int32_t prefix_block_tokens = 0;
  bool wants_warmup = true;
  bool on_curve = false;  // one of several runs that differ only in load
};

// Item `index`'s prompt, in ids below `vocab_size`. Runs with different salts share no prefix.
std::vector<TokenId> make_prompt(const Workload& workload, size_t index, int32_t vocab_size,
                                 uint64_t salt = 0);

// How many tokens: "512", "100-900" (uniform) or "lognormal:512,0.8" (mean, sigma).
struct Lengths {
  int32_t least = 1;
  int32_t most = 1;
  double sigma = 0;  // above 0, lognormal with the mean `least`

  double mean() const { return (least + most) / 2.0; }
};

Result<Lengths> parse_lengths(std::string_view text);
std::string format_lengths(const Lengths& lengths);

enum class Scenario : uint8_t { kSteady, kBaseline, kRamp, kBurst, kMixed, kCold, kAll };

Result<Scenario> parse_scenario(std::string_view text);
std::string_view scenario_name(Scenario scenario);

struct Trace {
  std::string name;
  std::vector<Item> items;  // in order of arrival, the first at 0
  int32_t prefix_block_tokens = 0;
  std::vector<std::string> notes;  // what the reader changed or left out
};

// What the user asked for. With no rate, concurrency or trace it is a closed loop of one.
struct Spec {
  std::optional<double> rate;  // with a trace, replays it at this mean rate whatever `speedup` is
  double burstiness = 1;       // the gamma shape of the gaps: 1 is Poisson, less is burstier
  std::optional<int32_t> concurrency;
  Duration think_time{};
  std::shared_ptr<const Trace> trace;
  double speedup = 1;
  // For each run. Unset: all of a trace; else 100, 20 s of arrivals or 4 a user, whichever is most.
  std::optional<int32_t> num_requests;
  Lengths input{256, 256};
  Lengths output{64, 64};
  int32_t prefix_tokens = 0;  // so many of each prompt's tokens are one of `prefixes` shared starts
  int32_t prefixes = 1;
  std::optional<int32_t> long_input_tokens;  // for kMixed; unset, 8 times the mean input
  // The model's context. Lengths that the user did not spell out (long prompts, a lognormal's
  // tail) are kept within it.
  int32_t max_context = kMaxTokens;
  Scenario scenario = Scenario::kSteady;
  uint64_t seed = 0;
};

// The runs of the scenario, in order: several for kRamp and kAll, otherwise one.
Result<std::vector<Workload>> build(const Spec& spec);

// The same requests as one open loop at `rate`: a point of a capacity search. The seed fixes the
// pattern of arrivals, so that rates differ by a change of time scale alone.
Result<Workload> build_at_rate(Spec spec, double rate);

}  // namespace takt::workload
