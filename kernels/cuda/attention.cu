// Causal attention over the paged cache, for prefill and decode alike. Four warps load a tile of
// keys and values while those that have rows, 16 each, multiply the tile before it.

#include <cmath>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/last_arrival.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/fp8.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/scalar.cuh"
#include "kernels/cuda/ptx/shared.cuh"

namespace takt::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpRows = kAttentionRows / kWarps;
// No cache block is smaller, so the keys that a warp loads are contiguous.
constexpr int kWarpKeys = kAttentionKeys / kWarps;
static_assert(kWarpRows == 16 && kWarpKeys == 16);

// A stage is a tile of keys and then a tile of values.
template <int kHeadSize>
constexpr int kTileBytes = kAttentionKeys * kHeadSize * 2;
template <int kHeadSize>
constexpr int kStageBytes = 2 * kTileBytes<kHeadSize>;

// Two stages. FP8 keys and values land after them, in half a stage, and are widened from there.
template <int kHeadSize>
constexpr int shared_bytes(bool is_fp8) {
  return kSwizzleAtomBytes + (2 * kStageBytes<kHeadSize>)+(is_fp8 ? kTileBytes<kHeadSize> : 0);
}

// What a block works on. Rows count from the start of its tile.
struct Work {
  const AttentionArguments& arguments;
  AttentionItem item;
  int kv_head;

  __device__ int token(int row) const { return (item.row_begin + row) / arguments.group; }
  __device__ int position(int row) const { return item.position + token(row); }

  // The row's head in the queries or in the output.
  __device__ uint16_t* head(const RowsView& view, int row) const {
    const int index = (kv_head * arguments.group) + ((item.row_begin + row) % arguments.group);
    return view.at<uint16_t>(item.token_begin + token(row), index * arguments.cache.head_size);
  }

  __device__ int64_t partial(int split, int row) const {
    const int64_t index = item.partial_begin + (split * item.row_count) + row;
    return (index * arguments.cache.kv_heads) + kv_head;
  }
};

// Slots from key_end on may never have been written. They arrive as zeros, because masking their
// scores is not enough: a weight of 0 times a NaN value is NaN.
template <int kHeadSize, bool kFp8>
__device__ void load_stage(const Work& work, uint32_t stage, int first_key, int warp) {
  constexpr int kElementBytes = kFp8 ? 1 : 2;
  constexpr int kChunks = kHeadSize * kElementBytes / 16;
  const KvCache& cache = work.arguments.cache;
  const int key = first_key + (warp * kWarpKeys);
  const int32_t* blocks = work.arguments.blocks + work.item.block_begin;
  const int slot = key < work.item.key_end ? slot_of(blocks, cache.block_shift, key) : 0;
  const int64_t start = cache.offset(slot, work.kv_head) * kElementBytes;
#pragma unroll
  for (int first = 0; first < kWarpKeys * kChunks; first += kWarpSize) {
    const int row = (first / kChunks) + (lane_index() / kChunks);
    const int tile_row = (warp * kWarpKeys) + row;
    const int chunk = lane_index() % kChunks;
    const uint32_t address = stage + (kFp8 ? (tile_row * kHeadSize) + (chunk * 16)
                                           : swizzled_offset<kHeadSize * 2>(tile_row, chunk));
    const int64_t offset = start + (int64_t{first + lane_index()} * 16);
    const bool written = key + row < work.item.key_end;
    copy_async(address, cache.keys + offset, written);
    copy_async(address + (kAttentionKeys * kChunks * 16), cache.values + offset, written);
  }
}

// Makes a bf16 stage of an FP8 one. A thread widens what it loaded, so it waits for no other.
template <int kHeadSize>
__device__ void widen_stage(uint32_t narrow, uint32_t stage, int warp) {
  constexpr int kChunks = kHeadSize / 16;
  const int chunk = lane_index() % kChunks;
  // Chunks that are 4 apart widen into the same banks, so the later stores its upper half first.
  const int half = chunk / 4;
#pragma unroll
  for (int tile = 0; tile < 2; ++tile) {
#pragma unroll
    for (int first = 0; first < kWarpKeys; first += kWarpSize / kChunks) {
      const int row =
          (tile * kAttentionKeys) + (warp * kWarpKeys) + first + (lane_index() / kChunks);
      const uint4 bytes = load_shared_chunk(narrow + (row * kHeadSize) + (chunk * 16));
      const uint4 v = half == 0 ? bytes : make_uint4(bytes.z, bytes.w, bytes.x, bytes.y);
      const uint32_t address = stage + swizzled_offset<kHeadSize * 2>(row, (2 * chunk) + half);
      store_shared_widened(address, v.x, v.y);
      store_shared_widened(address ^ 16, v.z, v.w);
    }
  }
}

// A warp's 16 rows. A lane holds parts of two: h = 0 is row lane / 4, and h = 1 the row 8 below.
template <int kHeadSize>
class WarpRows {
 public:
  // Rows past the end of the tile repeat its last one, and are not stored.
  __device__ WarpRows(const Work& work, int first_row) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int row = min(lane_row(first_row, h), work.item.row_count - 1);
      positions_[h] = work.position(row);
      const auto* pairs = reinterpret_cast<const uint32_t*>(work.head(work.arguments.qkv, row));
#pragma unroll
      for (int k = 0; k < kHeadSize / 16; ++k) {
        queries_[k][h] = pairs[(8 * k) + (lane_index() % 4)];
        queries_[k][h + 2] = pairs[(8 * k) + (lane_index() % 4) + 4];
      }
    }
  }

  __device__ void attend(uint32_t stage, int first_key) {
    Scores scores = score(stage);
    if (first_key + kAttentionKeys - 1 > positions_[0]) mask(scores, first_key);
    weigh(scores, 0);
    weigh(scores, 1);
    accumulate(scores, stage + kTileBytes<kHeadSize>);
  }

  __device__ void store(const Work& work, int first_row) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float sum = sums_[h] + __shfl_xor_sync(kAllLanes, sums_[h], 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
      const int row = lane_row(first_row, h);
      if (row >= work.item.row_count) continue;
      if (work.item.splits == 1) {
        store_result(work, row, h, sum);
      } else {
        store_partial(work, row, h, sum);
      }
    }
  }

 private:
  using Scores = std::array<Accumulator, kAttentionKeys / 8>;

  static constexpr float kScale = kScoreScale<kHeadSize>;

  __device__ static int lane_row(int first_row, int h) {
    return first_row + (lane_index() / 4) + (8 * h);
  }

  // One load covers 16 keys by 16 elements: both halves of the first 8 keys, then of the next 8.
  __device__ Scores score(uint32_t keys) const {
    const int row = (lane_index() % 8) + (lane_index() / 16 * 8);
    const int half = lane_index() / 8 % 2;
    Scores scores{};
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
      const uint32_t first = keys + swizzled_offset<kHeadSize * 2>(row, (2 * k) + half);
#pragma unroll
      for (int j = 0; j < kAttentionKeys / 8; j += 2) {
        const Fragment b = load_matrices(first + (j * 8 * kHeadSize * 2));
        mma(scores[j], queries_[k], b[0], b[1]);
        mma(scores[j + 1], queries_[k], b[2], b[3]);
      }
    }
    return scores;
  }

  __device__ void mask(Scores& scores, int first_key) const {
    const int lane_key = first_key + (lane_index() % 4 * 2);
#pragma unroll
    for (int j = 0; j < kAttentionKeys / 8; ++j) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if ((8 * j) + (i % 2) > positions_[i / 2] - lane_key) scores[j][i] = -INFINITY;
      }
    }
  }

  // Turns a row's scores into weights relative to its largest so far, and rescales what it holds.
  __device__ void weigh(Scores& scores, int h) {
    const int i = 2 * h;
    float largest = -INFINITY;
#pragma unroll
    for (const Accumulator& s : scores) largest = fmaxf(largest, fmaxf(s[i], s[i + 1]));
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 1));
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 2));
    largest = fmaxf(largest * kScale, largest_[h]);

    // A row may see no key in its split, and -infinity less -infinity is NaN.
    const float base = largest == -INFINITY ? 0 : largest;
    const float shrink = exp2_approx(largest_[h] - base);
    largest_[h] = largest;
    sums_[h] = __fmul_rn(sums_[h], shrink);  // never fused, so both rows round alike
#pragma unroll
    for (Accumulator& value : values_) {
      value[i] *= shrink;
      value[i + 1] *= shrink;
    }
#pragma unroll
    for (Accumulator& s : scores) {
      s[i] = exp2_approx(fmaf(s[i], kScale, -base));
      s[i + 1] = exp2_approx(fmaf(s[i + 1], kScale, -base));
      sums_[h] += s[i] + s[i + 1];
    }
  }

  // Two adjacent results have the layout of one left operand, so weights stay in registers.
  __device__ void accumulate(const Scores& weights, uint32_t values) {
#pragma unroll
    for (int j = 0; j < kAttentionKeys / 8; j += 2) {
      const Accumulator& left = weights[j];
      const Accumulator& right = weights[j + 1];
      const Fragment a = {pack_bf16(left[0], left[1]), pack_bf16(left[2], left[3]),
                          pack_bf16(right[0], right[1]), pack_bf16(right[2], right[3])};
#pragma unroll
      for (int n = 0; n < kHeadSize / 8; n += 2) {
        const uint32_t first =
            values + swizzled_offset<kHeadSize * 2>(lane_index() % 16, n + (lane_index() / 16));
        const Fragment b = load_matrices_transposed(first + (j * 8 * kHeadSize * 2));
        mma(values_[n], a, b[0], b[1]);
        mma(values_[n + 1], a, b[2], b[3]);
      }
    }
  }

  __device__ void store_result(const Work& work, int row, int h, float sum) const {
    const int i = 2 * h;
    const float scale = reciprocal_approx(sum);
    auto* pairs = reinterpret_cast<uint32_t*>(work.head(work.arguments.out, row));
#pragma unroll
    for (int n = 0; n < kHeadSize / 8; ++n) {
      pairs[(4 * n) + (lane_index() % 4)] =
          pack_bf16(values_[n][i] * scale, values_[n][i + 1] * scale);
    }
  }

  __device__ void store_partial(const Work& work, int row, int h, float sum) const {
    const int i = 2 * h;
    const int64_t index = work.partial(work.item.split, row);
    auto* pairs = reinterpret_cast<float2*>(work.arguments.partial_values + (index * kHeadSize));
#pragma unroll
    for (int n = 0; n < kHeadSize / 8; ++n) {
      pairs[(4 * n) + (lane_index() % 4)] = make_float2(values_[n][i], values_[n][i + 1]);
    }
    auto* softmax = reinterpret_cast<float2*>(work.arguments.partial_softmax);
    if (lane_index() % 4 == 0) softmax[index] = make_float2(largest_[h], sum);
  }

  std::array<Fragment, kHeadSize / 16> queries_{};
  std::array<Accumulator, kHeadSize / 8> values_{};  // weighted, not yet divided by the sum
  std::array<float, 2> largest_{-INFINITY, -INFINITY};
  std::array<float, 2> sums_{};  // this lane's share
  std::array<int, 2> positions_{};
};

// Every row sees key 0, so the running largest score is finite from the first split on.
template <int kHeadSize>
__device__ void merge_splits(const Work& work) {
  constexpr int kQuads = kHeadSize / 4;
  const auto* softmaxes = reinterpret_cast<const float2*>(work.arguments.partial_softmax);
  const auto* values = reinterpret_cast<const float4*>(work.arguments.partial_values);
  for (int i = thread_index(); i < work.item.row_count * kQuads; i += kThreads) {
    const int row = i / kQuads;
    float largest = -INFINITY;
    float sum = 0;
    float4 total{};
#pragma unroll 4
    for (int split = 0; split < work.item.splits; ++split) {
      const int64_t index = work.partial(split, row);
      const float2 softmax = __ldcg(&softmaxes[index]);
      const float4 part = __ldcg(&values[(index * kQuads) + (i % kQuads)]);
      const float next = fmaxf(largest, softmax.x);
      const float shrink = exp2_approx(largest - next);
      const float weight = exp2_approx(softmax.x - next);
      const auto add = [&](float held, float added) { return fmaf(held, shrink, added * weight); };
      largest = next;
      sum = add(sum, softmax.y);
      total = make_float4(add(total.x, part.x), add(total.y, part.y), add(total.z, part.z),
                          add(total.w, part.w));
    }
    const float scale = reciprocal_approx(sum);
    reinterpret_cast<uint2*>(work.head(work.arguments.out, row))[i % kQuads] = make_uint2(
        pack_bf16(total.x * scale, total.y * scale), pack_bf16(total.z * scale, total.w * scale));
  }
}

// Three blocks to a multiprocessor leave a thread 168 registers, too few at head size 128.
template <int kHeadSize>
__global__ __launch_bounds__(kThreads, kHeadSize == 64 ? 3 : 2) void attention_kernel(
    const __grid_constant__ AttentionArguments arguments) {
  let_next_kernel_start();
  const int kv_heads = arguments.cache.kv_heads;
  const Work work{.arguments = arguments,
                  .item = arguments.items[block_index() / kv_heads],
                  .kv_head = block_index() % kv_heads};
  const bool is_padding = work.item.row_count == 0;
  if (!is_padding || block_index() == 0) wait_for_previous_kernel();
  if (is_padding) return;

  const int warp = warp_index();
  const uint32_t shared = aligned_shared_memory();
  const uint32_t narrow = shared + (2 * kStageBytes<kHeadSize>);
  const bool is_fp8 = kHasFp8 && arguments.cache.is_fp8;
  const auto load = [&](uint32_t stage, int key) {
    is_fp8 ? load_stage<kHeadSize, true>(work, narrow, key, warp)
           : load_stage<kHeadSize, false>(work, shared + stage, key, warp);
  };
  load(0, work.item.key_begin);

  const int first_row = warp * kWarpRows;
  const bool has_rows = first_row < work.item.row_count;
  const int last_key = has_rows ? work.position(first_row + kWarpRows - 1) : -1;
  WarpRows<kHeadSize> rows(work, first_row);
  uint32_t stage = 0;
  for (int key = work.item.key_begin; key < work.item.key_end; key += kAttentionKeys) {
    copy_async_wait();
    if constexpr (kHasFp8) {
      if (is_fp8) widen_stage<kHeadSize>(narrow, shared + stage, warp);
    }
    __syncthreads();  // this stage has landed, and everyone is done with the other
    const uint32_t other = stage ^ kStageBytes<kHeadSize>;
    if (key + kAttentionKeys < work.item.key_end) load(other, key + kAttentionKeys);
    if (key <= last_key) rows.attend(shared + stage, key);
    stage = other;
  }
  if (has_rows) rows.store(work, first_row);

  if (work.item.splits == 1) return;
  if (block_arrives_last(&arguments.counters[work.partial(0, 0)], work.item.splits)) {
    merge_splits<kHeadSize>(work);
  }
}

template <int kHeadSize>
cudaError_t launch(const AttentionArguments& arguments, cudaStream_t stream) {
  const LaunchShape shape{.blocks = arguments.item_count * arguments.cache.kv_heads,
                          .threads = kThreads,
                          .shared_bytes = shared_bytes<kHeadSize>(arguments.cache.is_fp8)};
  return launch_kernel(attention_kernel<kHeadSize>, shape, stream, arguments);
}

}  // namespace

cudaError_t prepare_attention() {
  static_assert(shared_bytes<64>(true) <= 48 * 1024, "within the default limit");
  return cudaFuncSetAttribute(attention_kernel<128>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              shared_bytes<128>(true));
}

cudaError_t attention(const AttentionArguments& arguments, cudaStream_t stream) {
  return arguments.cache.head_size == 64 ? launch<64>(arguments, stream)
                                         : launch<128>(arguments, stream);
}

}  // namespace takt::cuda
