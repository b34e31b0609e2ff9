// The GEMM for many tokens. One block stays on each multiprocessor and takes tiles in turn: a
// producer warpgroup loads, and two consumer warpgroups multiply 64 tokens each.

#include "kernels/cuda/gemm_pipeline.cuh"
#include "kernels/cuda/gemm_split.cuh"

namespace takt::cuda {
namespace {

constexpr int kThreads = 3 * kWarpgroupWarps * kWarpSize;

// The block starts with 168 registers a thread, and 128 accumulators leave a consumer short.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;
static_assert(kProducerRegisters + (2 * kConsumerRegisters) == 3 * 168);

// Both widths fill 192 KiB.
template <int kWeightRows>
using Pipeline = GemmPipeline<kTileTokens, kWeightRows, kWeightRows == 256 ? 4 : 6>;

// Each consumer warp has two boxes of output: it fills one while TMA reads the other.
constexpr int kBoxBytes = kStoreTokens * kSwizzleRowBytes;
constexpr int kWarpStagingBytes = 2 * kBoxBytes;

template <int kWeightRows>
constexpr int kSharedBytes = kSwizzleAtomBytes + Pipeline<kWeightRows>::kBytes +
                             (Pipeline<kWeightRows>::kConsumerWarps * kWarpStagingBytes);
static_assert(kSharedBytes<128> <= kMaxHopperSharedBytes);
static_assert(kSharedBytes<256> <= kMaxHopperSharedBytes);

struct Corner {
  int token;
  int weight_row;
};

// Tiles run down a band of 16 before moving across, so a wave of 132 wide tiles covers about
// 2048 x 2048 outputs: the square, which reads the least through L2.
template <int kWeightRows>
__device__ Corner corner_of(const GemmShape& shape, int tile) {
  constexpr int kBand = 16;
  const int across = divide_up(shape.weight_rows, kWeightRows);
  const int top = tile / (kBand * across) * kBand;
  const int height = min(kBand, divide_up(shape.tokens, kTileTokens) - top);
  const int within = tile - (top * across);
  return {.token = (top + (within % height)) * kTileTokens,
          .weight_row = within / height * kWeightRows};
}

// Sends a warp's 16 tokens out through shared memory. TMA clips the ragged edges, and finishes
// while the warp multiplies its next tile.
class TileWriter {
 public:
  __device__ explicit TileWriter(uint32_t staging) : staging_(staging) {}

  template <Epilogue kEpilogue, size_t kCount>
  __device__ void write(const std::array<float, kCount>& sums, const GemmArguments& arguments,
                        Corner corner) {
    constexpr int kMerged = kEpilogue == Epilogue::kSwiGlu ? 2 : 1;
    constexpr int kBoxColumns = kSwizzleRowBytes / (kEpilogue == Epilogue::kFloat ? 4 : 2);
    constexpr int kBoxSums = kBoxColumns * kMerged / 2;
#pragma unroll
    for (int first = 0; first < static_cast<int>(kCount); first += kBoxSums) {
      const int column = (corner.weight_row + (2 * first)) / kMerged;
      if (column >= arguments.out.width) return;
      const uint32_t box = acquire_box();
#pragma unroll
      for (int group = 0; group < kBoxColumns / 8; ++group) {
        fill_group<kEpilogue>(box, group, &sums[first + (4 * kMerged * group)]);
      }
      fence_async_proxy();
      __syncwarp();
      if (lane_index() == 0) tma_store(box, arguments.out_map, corner.token, column);
    }
  }

 private:
  __device__ uint32_t acquire_box() {
    if (lane_index() == 0) tma_store_wait_read<1>();
    __syncwarp();
    turn_ ^= 1;
    return staging_ + (turn_ * kBoxBytes);
  }

  // Writes this lane's part of 8 output columns: two values in each of two rows.
  template <Epilogue kEpilogue>
  __device__ static void fill_group(uint32_t box, int group, const float* sums) {
    const int pair = lane_index() % 4;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const int row = (lane_index() / 4) + (4 * i);
      float first = sums[i];
      float second = sums[i + 1];
      if constexpr (kEpilogue == Epilogue::kSwiGlu) {
        first = swiglu(first, sums[i + 4]);
        second = swiglu(second, sums[i + 5]);
      }
      if constexpr (kEpilogue == Epilogue::kFloat) {
        const int chunk = (2 * group) + (pair / 2);
        store_shared(box + swizzled_offset(row, chunk) + (pair % 2 * 8), first, second);
      } else {
        store_shared(box + swizzled_offset(row, group) + (pair * 4), pack_bf16(first, second));
      }
    }
  }

  uint32_t staging_;
  uint32_t turn_ = 0;
};

template <int kWeightRows>
__device__ void produce(const GemmArguments& arguments, Pipeline<kWeightRows>& pipeline) {
  tma_prefetch_map(arguments.weights_map);
  for_each_unit(arguments, [&](const Unit& unit) {
    const Corner corner = corner_of<kWeightRows>(arguments.shape, unit.tile);
    pipeline.produce(arguments.in_map, corner.token, arguments.weights_map, corner.weight_row,
                     unit.begin, unit.end);
  });
}

// `warp` counts from the first consumer.
template <int kWeightRows>
__device__ void consume(const GemmArguments& arguments, Pipeline<kWeightRows>& pipeline,
                        TileWriter writer, int warp) {
  for_each_unit(arguments, [&](const Unit& unit) {
    auto sums = pipeline.consume(warp / kWarpgroupWarps, unit.end - unit.begin);
    Corner corner = corner_of<kWeightRows>(arguments.shape, unit.tile);
    corner.token += warp * kStoreTokens;
    if (corner.token >= arguments.shape.tokens) return;
    // Wide tiles are chosen only when there are plenty, so they are never split.
    if constexpr (kWeightRows == 128) {
      if (!gather_splits<2 * kWarpgroupWarps>(sums, arguments, unit, warp)) return;
    }
    if (arguments.epilogue == Epilogue::kBf16) {
      writer.write<Epilogue::kBf16>(sums, arguments, corner);
    } else if (arguments.epilogue == Epilogue::kFloat) {
      writer.write<Epilogue::kFloat>(sums, arguments, corner);
    } else {
      writer.write<Epilogue::kSwiGlu>(sums, arguments, corner);
    }
  });
  // Shared memory must outlive the stores that read it.
  if (lane_index() == 0) tma_store_wait_read<0>();
}

template <int kWeightRows>
__global__ __launch_bounds__(kThreads, 1) void tiled_gemm_kernel(
    const __grid_constant__ GemmArguments arguments) {
  const uint32_t shared = aligned_shared_memory();
  Pipeline<kWeightRows> pipeline(shared);
  const int warp = warp_index() - kWarpgroupWarps;
  if (warp < 0) {
    release_registers<kProducerRegisters>();
    if (thread_index() == 0) produce<kWeightRows>(arguments, pipeline);
  } else {
    claim_registers<kConsumerRegisters>();
    const TileWriter writer(shared + Pipeline<kWeightRows>::kBytes + (warp * kWarpStagingBytes));
    consume<kWeightRows>(arguments, pipeline, writer, warp);
  }
}

template <int kWeightRows>
cudaError_t prepare() {
  return cudaFuncSetAttribute(tiled_gemm_kernel<kWeightRows>,
                              cudaFuncAttributeMaxDynamicSharedMemorySize,
                              kSharedBytes<kWeightRows>);
}

template <int kWeightRows>
cudaError_t launch(const GemmArguments& arguments, cudaStream_t stream) {
  tiled_gemm_kernel<kWeightRows>
      <<<arguments.plan.blocks, kThreads, kSharedBytes<kWeightRows>, stream>>>(arguments);
  return cudaGetLastError();
}

}  // namespace

cudaError_t prepare_tiled_gemm() {
  const cudaError_t error = prepare<128>();
  return error != cudaSuccess ? error : prepare<256>();
}

cudaError_t tiled_gemm(const GemmArguments& arguments, cudaStream_t stream) {
  return arguments.plan.tile_weight_rows == 128 ? launch<128>(arguments, stream)
                                                : launch<256>(arguments, stream);
}

}  // namespace takt::cuda
