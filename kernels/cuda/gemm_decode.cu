// The GEMM for up to 64 tokens, whose time is that of streaming the weights. It computes the
// transpose, with weights on wgmma's fixed 64-row side and the tokens on the side that can be as
// narrow as 8. K is split when there are too few tiles to keep every multiprocessor loading.

#include "kernels/cuda/gemm_pipeline.cuh"
#include "kernels/cuda/last_arrival.cuh"

namespace takt::cuda {
namespace {

// One consumer warpgroup, then a producer warp.
constexpr int kConsumerThreads = kWarpgroupWarps * kWarpSize;
constexpr int kThreads = kConsumerThreads + kWarpSize;
static_assert(kUnitCounters == kWarpgroupWarps);

// 64 KiB of weights in flight: a multiprocessor's share of 3 TB/s for nearly 3 microseconds.
template <int kTokens>
using Pipeline = GemmPipeline<kDecodeWeightRows, kTokens, 8>;

template <int kTokens>
constexpr int kSharedBytes = kSwizzleAtomBytes + Pipeline<kTokens>::kBytes;

// One split of one tile. A tile's units are consecutive, so they run at about the same time.
struct Unit {
  int index;
  int tile;
  int begin;  // in stages along K
  int end;
};

template <typename Function>
__device__ void for_each_unit(const GemmArguments& arguments, Function function) {
  const int splits = arguments.plan.splits;
  const int stages = divide_up(arguments.shape.depth, kTileDepth);
  const int units = divide_up(arguments.shape.weight_rows, kDecodeWeightRows) * splits;
  for (int index = block_index(); index < units; index += block_count()) {
    const int split = index % splits;
    function(Unit{.index = index,
                  .tile = index / splits,
                  .begin = split * stages / splits,
                  .end = (split + 1) * stages / splits});
  }
}

// Each warp does this for its own 16 weight rows. True if it now holds the sums over all of K.
template <size_t kCount>
__device__ bool gather_splits(std::array<float, kCount>& sums, const GemmArguments& arguments,
                              const Unit& unit, int warp) {
  // Partial sums stay in the accumulators' own layout, which makes every access coalesced.
  const auto partial = [&](int index, size_t first) {
    float* start = arguments.partials + (int64_t{index} * kUnitPartials);
    return reinterpret_cast<float4*>(start + (first * kConsumerThreads)) + thread_index();
  };
#pragma unroll
  for (size_t i = 0; i < kCount; i += 4) {
    *partial(unit.index, i) = make_float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
  }
  const int splits = arguments.plan.splits;
  uint32_t* counter = &arguments.counters[(unit.tile * kUnitCounters) + warp];
  if (!warp_arrives_last(counter, splits)) return false;

  sums = {};
  for (int split = 0; split < splits; ++split) {
#pragma unroll
    for (size_t i = 0; i < kCount; i += 4) {
      const float4 part = __ldcg(partial((unit.tile * splits) + split, i));
      sums[i] += part.x;
      sums[i + 1] += part.y;
      sums[i + 2] += part.z;
      sums[i + 3] += part.w;
    }
  }
  return true;
}

__device__ void store(const RowsView& out, int token, int column, float value) {
  if (token >= out.count || column >= out.width) return;
  if (out.is_float) {
    *out.at<float>(token, column) = value;
  } else {
    *out.at<uint16_t>(token, column) = static_cast<uint16_t>(pack_bf16(value, 0));
  }
}

// `first_row` is the first of the warp's 16 weight rows.
template <size_t kCount>
__device__ void write(const std::array<float, kCount>& sums, const GemmArguments& arguments,
                      int first_row) {
  const int quad = lane_index() / 4;
#pragma unroll
  for (int i = 0; i < static_cast<int>(kCount); i += 4) {
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int token = (2 * i) + (lane_index() % 4 * 2) + e;
      const float upper = sums[i + e];
      const float lower = sums[i + e + 2];
      if (arguments.epilogue == Epilogue::kSwiGlu) {
        store(arguments.out, token, (first_row / 2) + quad, swiglu(upper, lower));
      } else {
        store(arguments.out, token, first_row + quad, upper);
        store(arguments.out, token, first_row + quad + 8, lower);
      }
    }
  }
}

template <int kTokens>
__global__ __launch_bounds__(kThreads, 1) void decode_gemm_kernel(
    const __grid_constant__ GemmArguments arguments) {
  Pipeline<kTokens> pipeline(aligned_shared_memory());
  const int warp = warp_index();
  if (warp < kWarpgroupWarps) {
    for_each_unit(arguments, [&](const Unit& unit) {
      auto sums = pipeline.consume(0, unit.end - unit.begin);
      if (arguments.plan.splits == 1 || gather_splits(sums, arguments, unit, warp)) {
        write(sums, arguments, (unit.tile * kDecodeWeightRows) + (warp * 16));
      }
    });
  } else if (lane_index() == 0) {
    tma_prefetch_map(arguments.in_map);
    for_each_unit(arguments, [&](const Unit& unit) {
      pipeline.produce(arguments.weights_map, unit.tile * kDecodeWeightRows, arguments.in_map, 0,
                       unit.begin, unit.end);
    });
  }
}

template <int kTokens>
cudaError_t prepare() {
  return cudaFuncSetAttribute(decode_gemm_kernel<kTokens>,
                              cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes<kTokens>);
}

template <int kTokens>
cudaError_t launch(const GemmArguments& arguments, cudaStream_t stream) {
  decode_gemm_kernel<kTokens>
      <<<arguments.plan.blocks, kThreads, kSharedBytes<kTokens>, stream>>>(arguments);
  return cudaGetLastError();
}

}  // namespace

cudaError_t prepare_decode_gemm() {
  for (const cudaError_t error : {prepare<8>(), prepare<16>(), prepare<32>(), prepare<64>()}) {
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

cudaError_t decode_gemm(const GemmArguments& arguments, cudaStream_t stream) {
  switch (arguments.plan.tile_tokens) {
    case 8:
      return launch<8>(arguments, stream);
    case 16:
      return launch<16>(arguments, stream);
    case 32:
      return launch<32>(arguments, stream);
    default:
      return launch<64>(arguments, stream);
  }
}

}  // namespace takt::cuda
