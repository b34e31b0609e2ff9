#include "takt/scheduler/target_tracker.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>

namespace takt {
namespace {

constexpr int32_t kShortChunk = 128;
constexpr int32_t kLongPrompt = 2048;
constexpr double kMemory = 32;  // steps
constexpr double kFarRatio = 2;
// A target stays impossible until the fastest step is this far inside it, so noise warns once.
constexpr double kPossibleAgain = 0.7;

Duration from_seconds(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

// Up to two significant digits, and whole milliseconds.
Duration round_up(double seconds) {
  const double ms = std::max(seconds * 1000, 1.0);
  const double unit = std::max(std::pow(10, std::floor(std::log10(ms)) - 1), 1.0);
  return std::chrono::milliseconds(std::llround(std::ceil(ms / unit) * unit));
}

bool is_impossible(const SchedulerConfig& config, double fastest_seconds, bool was_impossible) {
  const auto too_short = [&](const std::optional<Duration>& target) {
    return target && to_seconds(*target) * (was_impossible ? kPossibleAgain : kFullOfDecodes) <
                         fastest_seconds;
  };
  return too_short(config.ttft_target) || too_short(config.itl_target) ||
         too_short(config.tpot_target);
}

}  // namespace

TargetTracker::TargetTracker(const SchedulerConfig& config, const OnlineCost& cost)
    : recent_(probe(cost)), used_(recent_) {
  reconfigure(config);
}

TargetTracker::Probes TargetTracker::probe(const OnlineCost& cost) {
  const auto alone = [&](int32_t tokens) {
    return to_seconds(cost.predict(lone_shape(0, tokens)));
  };
  return {alone(1), alone(kShortChunk), alone(kLongPrompt)};
}

// In a step five times the fastest, at most a fifth goes on reading the weights. Where prefill is
// dear, as on a CPU, the step must also hold a chunk that is worth computing.
void TargetTracker::reconfigure(const SchedulerConfig& config) {
  const auto [token, chunk, prompt] = used_;
  const Duration fastest = from_seconds(recent_[0]);
  const Duration derived_ttft = round_up(5 * prompt);
  derived_itl_ = round_up(std::max(5 * token, chunk));
  ttft_ = config.ttft_target.value_or(derived_ttft);
  if (to_seconds(ttft_) * kFullOfDecodes < recent_[0]) ttft_ = derived_ttft;

  EffectiveTargets next{.ttft = config.ttft_target,
                        .itl = config.itl_target,
                        .impossible = is_impossible(config, recent_[0], false),
                        .fastest_step = effective_.fastest_step};
  if (config.policy == SchedulingPolicy::kTargets) {
    next.ttft = next.ttft.value_or(derived_ttft);
    next.itl = next.itl.value_or(derived_itl_);
  }
  if (next != effective_ || next.fastest_step == Duration::zero()) next.fastest_step = fastest;
  effective_ = next;
}

void TargetTracker::after_step(const SchedulerConfig& config, const OnlineCost& cost) {
  const Probes newest = probe(cost);
  bool far = false;
  for (size_t i = 0; i < newest.size(); ++i) {
    recent_[i] *= std::pow(newest[i] / recent_[i], 1 / kMemory);
    far = far || recent_[i] > used_[i] * kFarRatio || recent_[i] * kFarRatio < used_[i];
  }
  if (far) used_ = recent_;
  if (far || is_impossible(config, recent_[0], effective_.impossible) != effective_.impossible) {
    reconfigure(config);
  }
}

}  // namespace takt
