#include "kernels/cuda/gemm.h"
#include "kernels/cuda/launch.cuh"

namespace takt::cuda {
namespace {

GemmKernel find_kernel(const GemmTiling& tiling, bool is_fp8) {
  return tiling.tokens <= kMaxDecodeTokens ? find_decode_gemm(tiling, is_fp8)
                                           : find_tiled_gemm(tiling, is_fp8);
}

// The largest tile has a multiprocessor to itself, as every plan assumes.
cudaError_t count_pairs(int32_t& pairs) {
  const GemmKernel kernel = find_kernel(kGemmTiles.back(), false);
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {.x = 2, .y = 1, .z = 1};
  const cudaLaunchConfig_t config{.gridDim = dim3(2),
                                  .blockDim = dim3(kernel.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(kernel.shared_bytes),
                                  .stream = nullptr,
                                  .attrs = &cluster,
                                  .numAttrs = 1};
  return cudaOccupancyMaxActiveClusters(&pairs, kernel.function, &config);
}

}  // namespace

cudaError_t prepare_gemm(int32_t& pairs) {
  for (const GemmTiling& tile : kGemmTiles) {
    for (const bool is_fp8 : {false, true}) {
      const GemmKernel kernel = find_kernel(tile, is_fp8);
      cudaError_t error = cudaFuncSetAttribute(
          kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize, kernel.shared_bytes);
      if (error != cudaSuccess) return error;
      // With just enough shared memory for one decode block, the next could not start beside it.
      error = cudaFuncSetAttribute(kernel.function, cudaFuncAttributePreferredSharedMemoryCarveout,
                                   cudaSharedmemCarveoutMaxShared);
      if (error != cudaSuccess) return error;
    }
  }
  return count_pairs(pairs);
}

cudaError_t gemm(const GemmArguments& arguments, cudaStream_t stream) {
  const GemmTiling& tiling = arguments.plan.tiling;
  const GemmKernel kernel = find_kernel(tiling, arguments.shape.is_fp8);
  const LaunchShape shape{.blocks = arguments.plan.clusters * tiling.cluster,
                          .threads = kernel.threads,
                          .shared_bytes = kernel.shared_bytes,
                          .cluster = tiling.cluster};
  return launch_kernel(kernel.function, shape, stream, arguments);
}

}  // namespace takt::cuda
