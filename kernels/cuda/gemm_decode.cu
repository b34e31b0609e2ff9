// The GEMM for up to 64 tokens, whose time is that of streaming the weights. It computes the
// transpose, with weights on wgmma's fixed 64-row side and the tokens on the side that can be as
// narrow as 8.

#include "kernels/cuda/gemm_pipeline.cuh"
#include "kernels/cuda/gemm_split.cuh"

namespace takt::cuda {
namespace {

// One consumer warpgroup, then a producer warp.
constexpr int kThreads = (kWarpgroupWarps + 1) * kWarpSize;

// 64 KiB of weights in flight: a multiprocessor's share of 3 TB/s for nearly 3 microseconds.
template <int kTokens>
using Pipeline = GemmPipeline<kDecodeWeightRows, kTokens, 8>;

template <int kTokens>
constexpr int kSharedBytes = kSwizzleAtomBytes + Pipeline<kTokens>::kBytes;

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
      if (gather_splits<kWarpgroupWarps>(sums, arguments, unit, warp)) {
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
