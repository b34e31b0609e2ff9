#include "takt/backend/sim/memory.h"

#include <algorithm>

#include "takt/core/ids.h"

namespace takt {
namespace {

// The CPU back end gives its cache half of what is left, up to this.
constexpr int64_t kMaxCpuCacheBytes = int64_t{4} << 30;

// The buffers of Model. The residual and the logits are float32 on every device.
int64_t buffer_bytes(const ModelShape& model, const MemoryNeeds& needs, int64_t working_bytes) {
  const int64_t hidden = model.hidden_size;
  const int64_t working =
      (2 * hidden) + model.qkv_width() + model.query_width() + model.intermediate_size;
  return (needs.max_tokens * ((4 * hidden) + (working_bytes * working))) +
         (needs.max_sequences * ((working_bytes * hidden) + (int64_t{4} * model.vocabulary_size)));
}

}  // namespace

MemoryPlan plan_memory(const HardwareProfile& hardware, const MemoryNeeds& needs) {
  const ModelShape shard = needs.model.shard(needs.gpus);
  const double share = hardware.is_gpu ? needs.gpu_memory_utilization : 1;
  MemoryPlan plan{
      .usable_bytes = static_cast<int64_t>(static_cast<double>(hardware.memory_bytes) * share),
      .weight_bytes = shard.weight_bytes(),
      .buffer_bytes = buffer_bytes(shard, needs, hardware.is_gpu ? 2 : 4),
      // Each slot also records its token's id.
      .cache_bytes_per_token = shard.kv_bytes_per_token() + int64_t{sizeof(TokenId)}};
  const int64_t left = std::max<int64_t>(plan.left_bytes(), 0);
  plan.default_cache_bytes = hardware.is_gpu ? left : std::min(left / 2, kMaxCpuCacheBytes);
  return plan;
}

}  // namespace takt
