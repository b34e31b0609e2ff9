// The GEMM for up to 64 tokens, whose time is that of streaming the weights. A block takes less
// than half of a multiprocessor, so that the next GEMM's can fill its ring beside it.

#include "kernels/cuda/gemm_block.cuh"

namespace takt::cuda {
namespace {

template <typename Tile>
__global__ __launch_bounds__(GemmBlock<Tile>::kThreads, 2) void decode_gemm_kernel(
    const __grid_constant__ GemmArguments arguments) {
  GemmBlock<Tile>::run(arguments);
}

template <typename Tile>
GemmKernel describe() {
  // A multiprocessor has 228 KiB, and keeps one for each block.
  static_assert(GemmBlock<Tile>::kSharedBytes <= 113 * 1024);
  return {.function = decode_gemm_kernel<Tile>,
          .threads = GemmBlock<Tile>::kThreads,
          .shared_bytes = GemmBlock<Tile>::kSharedBytes};
}

// 80 or 48 KiB of weights in flight: a multiprocessor's share of 3 TB/s for 3.6 or 2.2
// microseconds.
template <bool kFp8>
GemmKernel find(const GemmTiling& tiling) {
  if (tiling.tokens == 16) return describe<GemmTile<64, 16, 10, kFp8>>();
  return describe<GemmTile<64, 64, 6, kFp8>>();
}

}  // namespace

GemmKernel find_decode_gemm(const GemmTiling& tiling, bool is_fp8) {
  return is_fp8 ? find<true>(tiling) : find<false>(tiling);
}

}  // namespace takt::cuda
