#include <numbers>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/fp8.cuh"
#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/vector.cuh"

namespace takt::cuda {
namespace {

// The scaled cosine (x) and sine (y) of each pair's angle, which all of a token's heads share.
// Threads read runs of 8 side by side, and 80 bytes between runs put them in different banks.
using Turns = std::array<std::array<float2, kVectorSize + 2>, kMaxHeadSize / 2 / kVectorSize>;

// An angle reaches 10^6 radians, where sincosf needs a stack to reduce it. Taking out the whole
// turns in double precision leaves an error of 10^-10.
__device__ float2 turn(float angle, float scale) {
  const double turns = static_cast<double>(angle) * (std::numbers::inv_pi / 2);
  float sine = 0;
  float cosine = 0;
  sincospif(2 * static_cast<float>(turns - rint(turns)), &sine, &cosine);
  return make_float2(cosine * scale, sine * scale);
}

__device__ void rotate(Values& first, Values& second, const float2* turns) {
#pragma unroll
  for (int i = 0; i < kVectorSize; ++i) {
    const float x = first[i];
    const float y = second[i];
    first[i] = (x * turns[i].x) - (y * turns[i].y);
    second[i] = (y * turns[i].x) + (x * turns[i].y);
  }
}

// RMSNorm of a head. Its 4 or 8 threads are an aligned run of lanes, and they alone take part: the
// warp's others may have a value head, or none. `weight` starts at this thread's first pair.
__device__ void normalise(Values& first, Values& second, const uint16_t* weight, int pairs,
                          float epsilon) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kVectorSize; ++i) {
    squares = fmaf(first[i], first[i], fmaf(second[i], second[i], squares));
  }
  const int threads = pairs / kVectorSize;
  const uint32_t lanes = ((1U << threads) - 1) << (lane_index() & -threads);
  for (int distance = threads / 2; distance > 0; distance /= 2) {
    squares += __shfl_xor_sync(lanes, squares, distance);
  }
  const float scale = rsqrtf((squares / static_cast<float>(2 * pairs)) + epsilon);
  const Values first_weight = load_values(weight);
  const Values second_weight = load_values(weight + pairs);
#pragma unroll
  for (int i = 0; i < kVectorSize; ++i) {
    first[i] = first[i] * scale * first_weight[i];
    second[i] = second[i] * scale * second_weight[i];
  }
}

__device__ void store_in_cache(const KvCache& cache, std::byte* plane, int64_t offset,
                               const Values& v) {
  if constexpr (kHasFp8) {
    if (cache.is_fp8) {
      *reinterpret_cast<uint2*>(plane + offset) =
          make_uint2(pack_e4m3(v[0], v[1], v[2], v[3]), pack_e4m3(v[4], v[5], v[6], v[7]));
      return;
    }
  }
  store_values(reinterpret_cast<uint16_t*>(plane) + offset, v);
}

// A block takes a token, and a thread takes 8 pairs of one head.
__global__ __launch_bounds__(kMaxRowThreads) void rotate_and_store_kernel(
    RotateArguments arguments) {
  let_next_kernel_start();
  const KvCache& cache = arguments.cache;
  const int row = block_index();
  const int pairs = cache.head_size / 2;

  __shared__ Turns turns;
  const auto position = static_cast<float>(arguments.positions[row]);
  for (int i = thread_index(); i < pairs; i += thread_count()) {
    turns[i / kVectorSize][i % kVectorSize] =
        turn(position * arguments.frequencies[i], arguments.scale);
  }
  __syncthreads();

  const int slot = arguments.slots[row];
  wait_for_previous_kernel();
  if (slot == kNoSlot) return;
  for_each_vector(arguments.qkv.width / 2, [&](int index) {
    const int head = index / pairs;
    const int pair = index % pairs;
    auto* target = arguments.qkv.at<uint16_t>(row, (head * cache.head_size) + pair);
    Values first = load_values(target);
    Values second = load_values(target + pairs);
    const int key_head = head - arguments.heads;
    if (key_head < cache.kv_heads) {
      const uint16_t* norm = key_head < 0 ? arguments.query_norm : arguments.key_norm;
      if (norm != nullptr) normalise(first, second, norm + pair, pairs, arguments.epsilon);
      rotate(first, second, turns[pair / kVectorSize].data());
    }
    if (key_head < 0) {
      store_values(target, first);
      store_values(target + pairs, second);
      return;
    }
    const bool is_key = key_head < cache.kv_heads;
    std::byte* plane = is_key ? cache.keys : cache.values;
    const int64_t offset = cache.offset(slot, is_key ? key_head : key_head - cache.kv_heads) + pair;
    store_in_cache(cache, plane, offset, first);
    store_in_cache(cache, plane, offset + pairs, second);
  });
}

}  // namespace

cudaError_t rotate_and_store(const RotateArguments& arguments, cudaStream_t stream) {
  const RowsView& qkv = arguments.qkv;
  const LaunchShape shape{.blocks = qkv.count, .threads = threads_for(qkv.width / 2)};
  return launch_kernel(rotate_and_store_kernel, shape, stream, arguments);
}

}  // namespace takt::cuda
