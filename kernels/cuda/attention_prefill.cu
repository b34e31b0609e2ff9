// Causal attention over the paged cache on Hopper. A block stays on its multiprocessor and takes
// tiles of 128 rows through their keys, 128 at a time. One thread loads by TMA, and two warpgroups
// multiply 64 rows each. Softmax is hidden twice over: a warpgroup weighs one tile's scores while
// its product with the previous tile's values runs, and the two take turns at the tensor cores.

#include <algorithm>
#include <cmath>

#include "kernels/cuda/attention_prefill.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/attention.cuh"
#include "kernels/cuda/ptx/mbarrier.cuh"
#include "kernels/cuda/ptx/scalar.cuh"
#include "kernels/cuda/ptx/tma.cuh"

namespace takt::cuda {
namespace {

constexpr int kConsumerWarps = kPrefillRows / kWgmmaRows * kWarpgroupWarps;
constexpr int kConsumerThreads = kConsumerWarps * kWarpSize;
constexpr int kThreads = (kWarpgroupWarps * kWarpSize) + kConsumerThreads;
constexpr int kWarpRows = kPrefillRows / kConsumerWarps;
// The block starts with 168 a thread: 128 * 40 + 256 * 232 = 384 * 168.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;

// A tile of queries, keys or values is one or two panels, each 128 rows of kBoxColumns.
constexpr int kTilePages = 2;
constexpr int kTileKeys = kTilePages * kPageKeys;
constexpr int kPanelBytes = kTileKeys * kSwizzleRowBytes;
static_assert(kTileKeys == kPrefillRows && kBoxColumns * 2 == kSwizzleRowBytes);

template <int kHeadSize>
constexpr int kTileBytes = kHeadSize / kBoxColumns * kPanelBytes;

// Buffers that the producer fills and the consumers empty, in turn. Every thread walks the ring
// with its own copy of this object.
template <int kStages, int kStageBytes>
class Ring {
 public:
  static constexpr int kBytes = (kStages * kStageBytes) + kSwizzleAtomBytes;  // with the barriers

  __device__ explicit Ring(uint32_t base) : base_(base) {}

  __device__ void initialise() const {
    for (uint32_t stage = 0; stage < kStages; ++stage) {
      barrier_init(full(stage), 1);
      barrier_init(empty(stage), kConsumerWarps);
    }
  }

  // Calls load(buffer, barrier), which must load exactly `bytes`.
  template <typename Load>
  __device__ void fill(int bytes, Load load) {
    barrier_wait(empty(stage()), parity() ^ 1);
    barrier_arrive_expecting(full(stage()), bytes);
    load(buffer(), full(stage()));
    ++uses_;
  }

  __device__ void wait() const {
    barrier_wait(full(stage()), parity());
    __syncwarp();  // lanes may leave the wait apart, and wgmma needs them together
  }

  __device__ uint32_t buffer() const { return base_ + (stage() * kStageBytes); }

  __device__ void release() {
    if (lane_index() == 0) barrier_arrive(empty(stage()));
    __syncwarp();
    ++uses_;
  }

 private:
  __device__ uint32_t stage() const { return uses_ % kStages; }
  __device__ uint32_t parity() const { return uses_ / kStages % 2; }
  __device__ uint32_t full(uint32_t stage) const {
    return base_ + (kStages * kStageBytes) + (stage * kBarrierBytes);
  }
  __device__ uint32_t empty(uint32_t stage) const { return full(kStages + stage); }

  uint32_t base_;
  uint32_t uses_ = 0;
};

template <int kHeadSize>
struct Rings {
  using Single = Ring<1, kTileBytes<kHeadSize>>;
  using Double = Ring<2, kTileBytes<kHeadSize>>;
  static constexpr int kSharedBytes = kSwizzleAtomBytes + Single::kBytes + (2 * Double::kBytes);

  // Called by the whole block.
  __device__ explicit Rings(uint32_t base)
      : queries(base), keys(base + Single::kBytes), values(base + Single::kBytes + Double::kBytes) {
    if (thread_index() == 0) {
      queries.initialise();
      keys.initialise();
      values.initialise();
      fence_async_proxy();
    }
    __syncthreads();
  }

  Single queries;
  Double keys;
  Double values;
};

// Calls function(item, KV head) for this block's share. Items come longest first, and every other
// round is dealt backwards, so that the blocks' totals stay level.
template <typename Function>
__device__ void for_each_tile(const PrefillArguments& arguments, Function function) {
  const int kv_heads = arguments.cache.kv_heads;
#pragma unroll 1
  for (int round = 0;; ++round) {
    const int place = round % 2 == 0 ? block_index() : block_count() - 1 - block_index();
    const int unit = (round * block_count()) + place;
    if (unit >= arguments.item_count * kv_heads) return;
    const AttentionItem item = arguments.items[unit / kv_heads];
    if (item.row_count == 0) return;
    function(item, unit % kv_heads);
  }
}

template <int kHeadSize>
class Producer {
 public:
  __device__ Producer(const PrefillArguments& arguments, const Rings<kHeadSize>& rings)
      : arguments_(arguments), rings_(rings) {}

  // In the order of use: a tile's values are wanted after the next tile's keys.
  __device__ void load(const AttentionItem& item, int kv_head) {
    const int32_t* blocks = arguments_.blocks + item.block_begin;
    const int key_end = item.key_end;
    Pages previous = find_pages(blocks, kv_head, 0, key_end);
    load_keys(previous);
    load_queries(item.token_begin + (item.row_begin / arguments_.group), kv_head);
#pragma unroll 1
    for (int key = kTileKeys; key < key_end; key += kTileKeys) {
      const Pages pages = find_pages(blocks, kv_head, key, key_end);
      load_keys(pages);
      load_values(previous, kTileKeys);
      previous = pages;
    }
    load_values(previous, ((key_end - 1) % kTileKeys) + 1);
  }

 private:
  using Pages = std::array<int, kTilePages>;  // the first row of each in the cache

  // A page past the end, which the block table may lack, repeats the last one.
  __device__ Pages find_pages(const int32_t* blocks, int kv_head, int key, int key_end) const {
    const KvCache& cache = arguments_.cache;
    Pages pages{};
#pragma unroll
    for (int i = 0; i < kTilePages; ++i) {
      const int first = min(key + (i * kPageKeys), (key_end - 1) & -kPageKeys);
      pages[i] = static_cast<int>(cache.row(slot_of(blocks, cache.block_shift, first), kv_head));
    }
    return pages;
  }

  // Rows past the tile's last hold other tokens or nothing. No row's result depends on another's.
  __device__ void load_queries(int token, int kv_head) {
    const int group = arguments_.group;
    const int bytes = prefill_tokens(group) * group * kHeadSize * 2;
    rings_.queries.fill(bytes, [&](uint32_t buffer, uint32_t barrier) {
#pragma unroll
      for (int panel = 0; panel < kHeadSize / kBoxColumns; ++panel) {
        tma_load_3d(buffer + (panel * kPanelBytes), arguments_.queries, token, kv_head * group,
                    panel * kBoxColumns, barrier);
      }
    });
  }

  // Slots past the end of the sequence may hold NaN. The mask replaces their keys' scores. Their
  // values must arrive as zeros, because a weight of 0 times NaN is NaN.
  __device__ void load_keys(const Pages& pages) { load_tile(rings_.keys, pages, 0, kTileKeys); }
  __device__ void load_values(const Pages& pages, int count) {
    load_tile(rings_.values, pages, arguments_.value_row, count);
  }

  __device__ void load_tile(Rings<kHeadSize>::Double& ring, const Pages& pages, int first_row,
                            int count) const {
    ring.fill(kTileBytes<kHeadSize>, [&](uint32_t buffer, uint32_t barrier) {
#pragma unroll
      for (int i = 0; i < kTilePages; ++i) {
        const int zeros = min(max(((i + 1) * kPageKeys) - count, 0), kPageKeys);
#pragma unroll
        for (int panel = 0; panel < kHeadSize / kBoxColumns; ++panel) {
          tma_load_3d(buffer + (panel * kPanelBytes) + (i * kPageKeys * kSwizzleRowBytes),
                      arguments_.pages, first_row + pages[i] - zeros, zeros, panel * kBoxColumns,
                      barrier);
        }
      }
    });
  }

  const PrefillArguments& arguments_;
  Rings<kHeadSize> rings_;
};

// A thread's share of two rows: h = 0 is its warp's row lane / 4, and h = 1 the row 8 below. Every
// operation is spelled out, so that a row's bits do not depend on its place in the tile.
template <int kHeadSize>
class ThreadRows {
 public:
  __device__ ThreadRows(const AttentionItem& item, int group, int warp) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      positions_[h] = item.position + ((item.row_begin + row(warp, h)) / group);
    }
  }

  __device__ void start_scores(uint32_t queries, uint32_t keys) {
    const uint64_t a = wgmma_descriptor(queries);
    const uint64_t b = wgmma_descriptor(keys);
    pin_registers(scores_);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kHeadSize; k += kWgmmaDepth) {
      const int bytes = (k / kBoxColumns * kPanelBytes) + (k % kBoxColumns * 2);
      wgmma_scores(scores_, a + (bytes / 16), b + (bytes / 16), k > 0);
    }
    wgmma_commit();
  }

  // Turns finished scores into weights relative to each row's largest score so far. It leaves
  // alone what start_values() uses.
  __device__ void weigh(int first_key) {
    pin_registers(scores_);
    if (__any_sync(kAllLanes, first_key + kTileKeys - 1 > positions_[0])) mask(first_key);
    weigh_row(0);
    weigh_row(1);
    pin_registers(scores_);
  }

  // Readies the next start_values(), once the last has finished. Two adjacent groups of 8 result
  // columns have the layout of one left operand, so weights stay in registers.
  __device__ void take_weights() {
    pin_registers(values_);
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; ++i) values_[i] *= shrinks_[i / 2 % 2];
#pragma unroll
    for (int i = 0; i < kTileKeys / 2; i += 2) {
      weights_[i / 8][i / 2 % 4] = pack_bf16(scores_[i], scores_[i + 1]);
    }
    pin_registers(values_);
#pragma unroll
    for (Fragment& fragment : weights_) pin_fragment(fragment);
  }

  __device__ void start_values(uint32_t values) {
    const uint64_t b = wgmma_transposed_descriptor(values, kPanelBytes);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kTileKeys / kWgmmaDepth; ++k) {
      wgmma_values(values_, weights_[k], b + (k * kWgmmaDepth * kSwizzleRowBytes / 16));
    }
    wgmma_commit();
  }

  // Neighbouring lanes trade halves of 16 columns, so that a quad writes whole 32-byte sectors.
  __device__ void store(const PrefillArguments& arguments, const AttentionItem& item, int kv_head,
                        int warp) {
    pin_registers(values_);
    const bool is_odd = lane_index() % 2 != 0;
    const int column = (is_odd ? 8 : 0) + ((lane_index() & 2) * 2);
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float sum = sums_[h] + __shfl_xor_sync(kAllLanes, sums_[h], 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
      const float scale = reciprocal_approx(sum);
      const int token = positions_[h] - item.position;
      const int head = item.row_begin + row(warp, h) + ((kv_head - token) * arguments.group);
      auto* out = arguments.out.at<uint16_t>(item.token_begin + token, (head * kHeadSize) + column);
      const bool is_wanted = row(warp, h) < item.row_count;
#pragma unroll
      for (int i = 2 * h; i < kHeadSize / 2; i += 8) {
        const uint32_t left = pack_bf16(values_[i] * scale, values_[i + 1] * scale);
        const uint32_t right = pack_bf16(values_[i + 4] * scale, values_[i + 5] * scale);
        const uint32_t traded = __shfl_xor_sync(kAllLanes, is_odd ? left : right, 1);
        const uint2 four = is_odd ? make_uint2(traded, right) : make_uint2(left, traded);
        if (is_wanted) *reinterpret_cast<uint2*>(out + (int64_t{i / 8} * 16)) = four;
      }
    }
  }

 private:
  __device__ static int row(int warp, int h) {
    return (warp * kWarpRows) + (lane_index() / 4) + (8 * h);
  }

  __device__ void mask(int first_key) {
    const int lane_key = first_key + (lane_index() % 4 * 2);
#pragma unroll
    for (int i = 0; i < kTileKeys / 2; ++i) {
      if ((i / 4 * 8) + (i % 2) > positions_[i / 2 % 2] - lane_key) scores_[i] = -INFINITY;
    }
  }

  // Every row sees key 0, so its largest score is finite from the first tile on.
  __device__ void weigh_row(int h) {
    float largest = -INFINITY;
#pragma unroll
    for (int i = 2 * h; i < kTileKeys / 2; i += 4) {
      largest = fmaxf(largest, fmaxf(scores_[i], scores_[i + 1]));
    }
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 1));
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 2));
    largest = fmaxf(largest * kScoreScale<kHeadSize>, largest_[h]);
    shrinks_[h] = exp2_approx(largest_[h] - largest);
    largest_[h] = largest;
    sums_[h] = __fmul_rn(sums_[h], shrinks_[h]);
#pragma unroll
    for (int i = 2 * h; i < kTileKeys / 2; i += 4) {
      scores_[i] = exp2_approx(fmaf(scores_[i], kScoreScale<kHeadSize>, -largest));
      scores_[i + 1] = exp2_approx(fmaf(scores_[i + 1], kScoreScale<kHeadSize>, -largest));
      sums_[h] += scores_[i] + scores_[i + 1];
    }
  }

  WgmmaTile<kTileKeys> scores_{};
  WgmmaTile<kHeadSize> values_{};  // weighted, not yet divided by the sum
  std::array<Fragment, kTileKeys / kWgmmaDepth> weights_{};
  std::array<float, 2> largest_{-INFINITY, -INFINITY};
  std::array<float, 2> shrinks_{};  // what the newest largest score does to earlier weights
  std::array<float, 2> sums_{};     // this lane's share
  std::array<int, 2> positions_{};
};

// The two warpgroups start their products alternately, the first one first.
class Turns {
 public:
  __device__ explicit Turns(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup_ == 1) pass();
  }

  // Barrier 0 is __syncthreads()'s.
  __device__ void take() const { named_barrier_wait<kConsumerThreads>(1 + warpgroup_); }
  __device__ void pass() const { named_barrier_arrive<kConsumerThreads>(2 - warpgroup_); }

  // Leaves no barrier half entered.
  __device__ void finish() const {
    if (warpgroup_ == 0) take();
  }

 private:
  int warpgroup_;
};

template <int kHeadSize>
__device__ void consume(const PrefillArguments& arguments, Rings<kHeadSize>& rings, int warp) {
  const int warpgroup = warp / kWarpgroupWarps;
  const uint32_t queries = rings.queries.buffer() + (warpgroup * kWgmmaRows * kSwizzleRowBytes);
  const Turns turns(warpgroup);
  for_each_tile(arguments, [&](const AttentionItem& item, int kv_head) {
    const int key_end = item.key_end;
    ThreadRows<kHeadSize> rows(item, arguments.group, warp);
    rings.queries.wait();
    rings.keys.wait();
    rows.start_scores(queries, rings.keys.buffer());
    wgmma_wait<0>();
    rings.keys.release();
    rows.weigh(0);
    rows.take_weights();
    if (kTileKeys < key_end) rings.keys.wait();
#pragma unroll 1
    for (int key = kTileKeys; key < key_end; key += kTileKeys) {
      turns.take();
      rows.start_scores(queries, rings.keys.buffer());
      rings.values.wait();
      rows.start_values(rings.values.buffer());
      turns.pass();
      wgmma_wait<1>();
      rings.keys.release();
      rows.weigh(key);
      // In straight code, ptxas would lift the wait below over the softmax and undo the overlap.
      if (key + kTileKeys < key_end) rings.keys.wait();
      wgmma_wait<0>();
      rings.values.release();
      rows.take_weights();
    }
    rings.queries.release();
    rings.values.wait();
    rows.start_values(rings.values.buffer());
    wgmma_wait<0>();
    rings.values.release();
    rows.store(arguments, item, kv_head, warp);
  });
  turns.finish();
}

template <int kHeadSize>
__global__ __launch_bounds__(kThreads, 1) void prefill_attention_kernel(
    const __grid_constant__ PrefillArguments arguments) {
  let_next_kernel_start();
  if (thread_index() == 0) {
    tma_prefetch_map(arguments.queries);
    tma_prefetch_map(arguments.pages);
  }
  Rings<kHeadSize> rings(aligned_shared_memory());
  const int warp = warp_index() - kWarpgroupWarps;
  wait_for_previous_kernel();
  if (warp < 0) {
    release_registers<kProducerRegisters>();
    if (thread_index() != 0) return;
    Producer<kHeadSize> producer(arguments, rings);
    for_each_tile(arguments,
                  [&](const AttentionItem& item, int head) { producer.load(item, head); });
  } else {
    claim_registers<kConsumerRegisters>();
    consume(arguments, rings, warp);
  }
}

template <int kHeadSize>
cudaError_t prepare() {
  return cudaFuncSetAttribute(prefill_attention_kernel<kHeadSize>,
                              cudaFuncAttributeMaxDynamicSharedMemorySize,
                              Rings<kHeadSize>::kSharedBytes);
}

template <int kHeadSize>
cudaError_t launch(const PrefillArguments& arguments, int32_t blocks, cudaStream_t stream) {
  const LaunchShape shape{
      .blocks = blocks, .threads = kThreads, .shared_bytes = Rings<kHeadSize>::kSharedBytes};
  return launch_kernel(prefill_attention_kernel<kHeadSize>, shape, stream, arguments);
}

}  // namespace

cudaError_t prepare_prefill_attention() {
  const cudaError_t error = prepare<64>();
  return error != cudaSuccess ? error : prepare<128>();
}

cudaError_t prefill_attention(const PrefillArguments& arguments, int32_t multiprocessors,
                              cudaStream_t stream) {
  const int32_t blocks = std::min(arguments.item_count * arguments.cache.kv_heads, multiprocessors);
  return arguments.cache.head_size == 64 ? launch<64>(arguments, blocks, stream)
                                         : launch<128>(arguments, blocks, stream);
}

}  // namespace takt::cuda
