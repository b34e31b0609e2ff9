#include "src/backend/cuda/attention_kernels.h"

#include <array>
#include <limits>
#include <string>

#include "kernels/cuda/attention_prefill.h"

namespace takt::cuda {
namespace {

// Heads of bf16 values, in rows and planes.
struct Heads {
  void* data;
  int32_t head_size;
  int32_t rows;
  int32_t planes;
  int64_t plane_bytes;
  int32_t box_rows;
  int32_t box_planes;
};

Status describe(EncodeFunction encode, const Heads& heads, CUtensorMap& map) {
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const std::array size = {wide(heads.head_size), wide(heads.rows), wide(heads.planes)};
  const std::array strides = {wide(heads.head_size) * 2, wide(heads.plane_bytes)};
  const std::array<cuuint32_t, 3> box = {kBoxColumns, static_cast<cuuint32_t>(heads.box_rows),
                                         static_cast<cuuint32_t>(heads.box_planes)};
  const std::array<cuuint32_t, 3> steps = {1, 1, 1};
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, heads.data, size.data(), strides.data(),
             box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return {};
  return internal_error("cuTensorMapEncodeTiled failed with error " + std::to_string(result) +
                        " for " + std::to_string(heads.planes) + " x " +
                        std::to_string(heads.rows) + " attention heads");
}

}  // namespace

Status AttentionKernels::initialise(const OpsConfig& config, const AttentionPlanner& planner,
                                    int32_t multiprocessors, cudaStream_t stream) {
  planner_ = &planner;
  group_ = config.heads / config.kv_heads;
  multiprocessors_ = multiprocessors;
  stream_ = stream;
  TAKT_RETURN_IF_ERROR(check(prepare_attention(), "loading the attention kernel"));
  if (planner.has_wgmma()) {
    TAKT_ASSIGN_OR_RETURN(encode_, find_encoder());
    TAKT_RETURN_IF_ERROR(check(prepare_prefill_attention(), "loading prefill attention"));
  }
  const int64_t words = int64_t{planner.max_partial_rows()} * config.kv_heads;
  TAKT_ASSIGN_OR_RETURN(partial_values_,
                        allocate_device(words * config.head_size * 4, "split attention"));
  TAKT_ASSIGN_OR_RETURN(partial_softmax_, allocate_device(words * 2 * 4, "split attention"));
  TAKT_ASSIGN_OR_RETURN(counters_, allocate_zeroed(words * 4, "counters", stream));
  return {};
}

Status AttentionKernels::attend(const RowsView& qkv, const KvCache& cache, const DeviceStep& step,
                                const RowsView& out) const {
  AttentionArguments work{.qkv = qkv,
                          .out = out,
                          .cache = cache,
                          .group = group_,
                          .item_count = planner_->wgmma_items(step.item_count),
                          .items = step.items,
                          .blocks = step.blocks,
                          .partial_values = as<float>(partial_values_),
                          .partial_softmax = as<float>(partial_softmax_),
                          .counters = as<uint32_t>(counters_)};
  if (work.item_count > 0) TAKT_RETURN_IF_ERROR(attend_by_wgmma(work));
  work.items += work.item_count;
  work.item_count = step.item_count - work.item_count;
  if (work.item_count == 0) return {};
  return check(attention(work, stream_), "the attention kernel");
}

Status AttentionKernels::attend_by_wgmma(const AttentionArguments& work) const {
  const KvCache& cache = work.cache;
  const int64_t row_bytes = int64_t{cache.head_size} * 2;
  const int64_t key_rows = (cache.values - cache.keys) / row_bytes;
  // TMA's coordinates have 32 bits, which is 256 GiB in one layer.
  TAKT_CHECK(key_rows > 0 && 2 * key_rows <= std::numeric_limits<int32_t>::max());
  PrefillArguments arguments{.out = work.out,
                             .cache = cache,
                             .value_row = static_cast<int32_t>(key_rows),
                             .group = group_,
                             .item_count = work.item_count,
                             .items = work.items,
                             .blocks = work.blocks};
  const Heads queries{.data = work.qkv.data,
                      .head_size = cache.head_size,
                      .rows = group_ * cache.kv_heads,
                      .planes = work.qkv.count,
                      .plane_bytes = work.qkv.row_bytes(),
                      .box_rows = group_,
                      .box_planes = prefill_tokens(group_)};
  const Heads pages{.data = cache.keys,
                    .head_size = cache.head_size,
                    .rows = kPageKeys,
                    .planes = 2 * arguments.value_row,
                    .plane_bytes = row_bytes,
                    .box_rows = kPageKeys,
                    .box_planes = 1};
  TAKT_RETURN_IF_ERROR(describe(encode_, queries, arguments.queries));
  TAKT_RETURN_IF_ERROR(describe(encode_, pages, arguments.pages));
  return check(prefill_attention(arguments, multiprocessors_, stream_), "prefill attention");
}

}  // namespace takt::cuda
