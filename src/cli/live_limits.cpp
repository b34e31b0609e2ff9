#include "live_limits.h"

namespace takt {
namespace {

SchedulingPolicy policy_of(Settings::SchedulingPolicy policy) {
  switch (policy) {
    case Settings::SchedulingPolicy::kFcfs:
      return SchedulingPolicy::kFcfs;
    case Settings::SchedulingPolicy::kStatic:
      return SchedulingPolicy::kStatic;
    case Settings::SchedulingPolicy::kTargets:
      break;
  }
  return SchedulingPolicy::kTargets;
}

}  // namespace

void apply_live_settings(const Settings& settings, Settings::Device device, int32_t context,
                         EngineConfig& config) {
  SchedulerConfig& scheduler = config.scheduler;
  scheduler.max_num_seqs = settings.max_num_seqs;
  scheduler.max_num_batched_tokens = settings.max_num_batched_tokens_on(device, context);
  scheduler.enable_chunked_prefill = settings.enable_chunked_prefill;
  scheduler.max_queue_time = settings.max_queue_time;
  scheduler.policy = policy_of(settings.scheduling_policy);
  scheduler.ttft_target = settings.ttft_target;
  scheduler.itl_target = settings.itl_target;
  scheduler.tpot_target = settings.tpot_target;
  // Filler repeats, so every guess at it would be right.
  scheduler.num_speculative_tokens =
      settings.device == Settings::Device::kSim ? 0 : settings.num_speculative_tokens;
  config.max_num_waiting_reqs = settings.max_num_waiting_reqs;
  config.max_num_waiting_tokens = settings.max_num_waiting_tokens;
}

}  // namespace takt
