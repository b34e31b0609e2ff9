#include "live_limits.h"

namespace takt {

void apply_live_settings(const Settings& settings, Settings::Device device, int32_t context,
                         EngineConfig& config) {
  SchedulerConfig& scheduler = config.scheduler;
  scheduler.max_num_seqs = settings.max_num_seqs;
  scheduler.max_num_batched_tokens = settings.max_num_batched_tokens_on(device, context);
  scheduler.enable_chunked_prefill = settings.enable_chunked_prefill;
  scheduler.max_queue_time = settings.max_queue_time;
  config.max_num_waiting_reqs = settings.max_num_waiting_reqs;
  config.max_num_waiting_tokens = settings.max_num_waiting_tokens;
}

}  // namespace takt
