// The GEMM for more than 64 tokens. A block has a multiprocessor to itself.

#include "kernels/cuda/gemm_block.cuh"

namespace takt::cuda {
namespace {

template <typename Tile>
__global__ __launch_bounds__(GemmBlock<Tile>::kThreads, 1) void tiled_gemm_kernel(
    const __grid_constant__ GemmArguments arguments) {
  GemmBlock<Tile>::run(arguments);
}

template <typename Tile>
GemmKernel describe() {
  return {.function = tiled_gemm_kernel<Tile>,
          .threads = GemmBlock<Tile>::kThreads,
          .shared_bytes = GemmBlock<Tile>::kSharedBytes};
}

// Each ring is 192 KiB.
template <bool kFp8>
GemmKernel find(const GemmTiling& tiling) {
  if (tiling.weight_rows == 64) return describe<GemmTile<64, 128, 8, kFp8>>();
  if (tiling.tokens == 128) return describe<GemmTile<128, 128, 6, kFp8>>();
  return describe<GemmTile<128, 256, 4, kFp8>>();
}

}  // namespace

GemmKernel find_tiled_gemm(const GemmTiling& tiling, bool is_fp8) {
  return is_fp8 ? find<true>(tiling) : find<false>(tiling);
}

}  // namespace takt::cuda
