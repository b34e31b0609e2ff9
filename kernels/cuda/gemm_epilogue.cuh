#pragma once

#include <array>

#include "kernels/cuda/gemm_tile.cuh"
#include "kernels/cuda/ptx/tma.cuh"

// From a warpgroup's sums to the output. `row` is the first of its 64 weight rows, and `token` the
// first of its tokens.

namespace takt::cuda {

// For the thread's upper and lower row.
__device__ inline std::array<float, 2> load_bias(const GemmArguments& arguments, int row) {
  std::array<float, 2> bias{};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int index = row + upper_row() + (8 * half);
    if (arguments.bias != nullptr && index < arguments.shape.weight_rows) {
      bias[half] = low_bf16(arguments.bias[index]);
    }
  }
  return bias;
}

// The roundings are spelt out, so that every tile's kernel has the same ones.
template <typename Tile>
__device__ void scale_and_shift(typename Tile::Sums& sums, const GemmArguments& arguments,
                                int token, std::array<float, 2> bias) {
#pragma unroll
  for (int i = 0; i < Tile::kTokens / 2; i += 2) {
    const float shift = bias[i / 2 % 2];
    if constexpr (Tile::kFp8) {
      const auto* scales =
          reinterpret_cast<const float2*>(arguments.token_scales + token + even_token());
      const float2 scale = scales[i - (i % 4)];
      sums[i] = fmaf(sums[i], scale.x, shift);
      sums[i + 1] = fmaf(sums[i + 1], scale.y, shift);
    } else {
      sums[i] = __fadd_rn(sums[i], shift);
      sums[i + 1] = __fadd_rn(sums[i + 1], shift);
    }
  }
}

// The shortest way for a few tokens. In float32, eight lanes fill a whole sector.
template <Epilogue kEpilogue, size_t kCount>
__device__ void store_directly(const std::array<float, kCount>& sums, const RowsView& out, int row,
                               int token) {
  using Element = std::conditional_t<kEpilogue == Epilogue::kFloat, float, uint16_t>;
  constexpr bool kGated = kEpilogue == Epilogue::kSwiGlu;
  const int upper = row + upper_row();
  const int column = kGated ? (upper / 16 * 8) + (upper % 8) : upper;
  const int tokens = out.count - token - even_token();
  Element* corner = out.at<Element>(token + even_token(), column);
  const auto store = [&](int down, int right, float value) {
    if (down >= tokens || column + right >= out.width) return;
    Element& target = corner[(int64_t{down} * out.stride()) + right];
    if constexpr (kEpilogue == Epilogue::kFloat) {
      target = value;
    } else {
      target = static_cast<uint16_t>(pack_bf16(value, 0));
    }
  };
#pragma unroll
  for (int i = 0; i < static_cast<int>(kCount); i += 4) {
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      if constexpr (kGated) {
        store((2 * i) + e, 0, swiglu(sums[i + e], sums[i + e + 2]));
      } else {
        store((2 * i) + e, 0, sums[i + e]);
        store((2 * i) + e, 8, sums[i + e + 2]);
      }
    }
  }
}

// Transposes a warpgroup's outputs into shared memory and sends them on by TMA, which clips the
// ragged edges and finishes during the next tile. Of two boxes, one fills while the other is read.
class BoxWriter {
 public:
  static constexpr int kBoxBytes = kStoreTokens * kSwizzleRowBytes;
  static constexpr int kBytes = 2 * kBoxBytes;

  __device__ BoxWriter(uint32_t boxes, int warpgroup) : box_(boxes), warpgroup_(warpgroup) {}

  template <Epilogue kEpilogue, size_t kCount>
  __device__ void write(const std::array<float, kCount>& sums, const GemmArguments& arguments,
                        int row, int token) {
    const int column = kEpilogue == Epilogue::kSwiGlu ? row / 2 : row;
#pragma unroll
    for (int first = 0; first < static_cast<int>(2 * kCount); first += kStoreTokens) {
      if (token + first >= arguments.shape.tokens) return;
      if (is_leader()) tma_store_wait_read<1>();
      warpgroup_sync(warpgroup_);
      __syncwarp();  // stmatrix needs the lanes together
      turn_ ^= 1;
      const uint32_t box = box_ + (turn_ * kBoxBytes);
      fill<kEpilogue>(box, &sums[first / 2]);
      fence_async_proxy();
      warpgroup_sync(warpgroup_);
      if (is_leader()) tma_store(box, arguments.out_map, token + first, column);
    }
  }

  // Shared memory must outlive the stores that read it.
  __device__ static void finish() {
    if (is_leader()) tma_store_wait_read<0>();
  }

 private:
  __device__ static bool is_leader() { return thread_index() % kWarpgroupThreads == 0; }

  // A warp has two 8 x 8 matrices of outputs for each 8 tokens, or one when gated. A row of a
  // transposed matrix is a 16-byte chunk of a token's row, and its 8 rows meet every bank once.
  template <Epilogue kEpilogue>
  __device__ static void fill(uint32_t box, const float* sums) {
    constexpr bool kGated = kEpilogue == Epilogue::kSwiGlu;
    constexpr int kRowBytes = store_row_bytes(kEpilogue);
    constexpr int kChunks = kRowBytes / 16 / kWarpgroupWarps;
    const int warp = thread_index() % kWarpgroupThreads / kWarpSize;
    const int matrix = lane_index() / 8;
    const int row = (matrix / kChunks * 8) + (lane_index() % 8);
    const int chunk = (warp * kChunks) + (matrix % kChunks);
    // A swizzle of 64 bytes moves a chunk by the number of its 128-byte line, modulo 4.
    const uint32_t address = box + (kGated ? (row * kRowBytes) + ((chunk ^ (row / 2 % 4)) * 16)
                                           : swizzled_offset(row, chunk));
#pragma unroll
    for (int first = 0; first < kStoreTokens / 8 * kChunks; first += 4) {
      std::array<uint32_t, 4> pairs{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* in = &sums[(first + i) * 4 / kChunks];
        pairs[i] = kGated ? pack_bf16(swiglu(in[0], in[2]), swiglu(in[1], in[3]))
                          : pack_bf16(in[0], in[1]);
      }
      store_transposed_matrices(address + (first / kChunks * 8 * kRowBytes), pairs);
    }
  }

  uint32_t box_;
  int warpgroup_;
  uint32_t turn_ = 0;
};

}  // namespace takt::cuda
