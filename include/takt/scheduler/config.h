#pragma once

#include <cstdint>
#include <optional>

#include "takt/core/time.h"

namespace takt {

enum class SchedulingPolicy : uint8_t { kFcfs, kStatic, kTargets };

inline constexpr int32_t kMaxSpeculativeTokens = 16;

// Every limit must be positive. All but the pool and enable_prefix_caching may change live.
struct SchedulerConfig {
  int32_t num_blocks = 0;
  int32_t block_size = 0;  // tokens
  int32_t max_num_seqs = 0;
  int32_t max_num_batched_tokens = 0;
  bool enable_chunked_prefill = true;
  bool enable_prefix_caching = true;
  Duration max_queue_time = Duration::max();  // from Request::queued_at to the first step
  SchedulingPolicy policy = SchedulingPolicy::kFcfs;
  // What kTargets keeps. It derives the first two from the step costs when they are unset.
  std::optional<Duration> ttft_target;
  std::optional<Duration> itl_target;
  std::optional<Duration> tpot_target;
  // The most tokens to guess ahead of a stream, up to kMaxSpeculativeTokens. 0 guesses none.
  int32_t num_speculative_tokens = 0;
  // Of the pool, what exports and imports may hold between them.
  double max_transfer_share = 0.5;
};

// The targets that the scheduler works to. They change on a reconfiguration, and when the measured
// step costs have moved far.
struct EffectiveTargets {
  std::optional<Duration> ttft;  // as set; if unset, derived under kTargets and unset otherwise
  std::optional<Duration> itl;
  // A target that is set is nearly as short as `fastest_step`, or shorter. A derived one is then
  // kept in its place.
  bool impossible = false;
  Duration fastest_step{};  // one token for one sequence, when the rest last changed

  bool operator==(const EffectiveTargets&) const = default;
};

}  // namespace takt
