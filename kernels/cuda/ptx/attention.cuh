#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"

// The forms of TMA, wgmma and barriers that only attention needs. sm_90a only.

namespace takt::cuda {

// As tma_load(), from a tensor of three dimensions.
__device__ inline void tma_load_3d(uint32_t address, const CUtensorMap& map, int plane, int row,
                                   int column, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(address),
      "l"(&map), "r"(column), "r"(row), "r"(plane), "r"(barrier)
      : "memory");
}

// A numbered barrier opens when kThreads have come, whether to wait or only to arrive.
template <int kThreads>
__device__ inline void named_barrier_wait(int number) {
  asm volatile("barrier.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

template <int kThreads>
__device__ inline void named_barrier_arrive(int number) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

// Describes 16 of K in an N-major tile: a swizzled 128-byte row is 64 of N at one K. Atoms that
// follow each other along K are adjacent, and those along N are `panel_bytes` apart.
__device__ inline uint64_t wgmma_transposed_descriptor(uint32_t address, uint32_t panel_bytes) {
  constexpr uint64_t kLeadingOffset = uint64_t{0x3fff} << 16;
  return (wgmma_descriptor(address) & ~kLeadingOffset) | (uint64_t{panel_bytes / 16} << 16);
}

// As pin_registers(), for a left operand.
__device__ inline void pin_fragment(Fragment& fragment) {
#pragma unroll
  for (uint32_t& pair : fragment) asm volatile("" : "+r"(pair)::"memory");
}

// d = a * b^T, plus d if it `adds`.
__device__ inline void wgmma_scores(WgmmaTile<128>& d, uint64_t a, uint64_t b, bool adds) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %66, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
      "{" TAKT_SLOTS_64 "}, %64, %65, p, 1, 1, 0, 0;\n}"
      : TAKT_VALUES_64(0)
      : "l"(a), "l"(b), "r"(static_cast<uint32_t>(adds)));
}

// d += a * b, where each warp holds its 16 rows of a as for mma(), and b is N-major. The fragment
// is read asynchronously too, and must not change until the wait.
#define TAKT_DEFINE_WGMMA_VALUES(columns, count, operands, accumulate)                        \
  __device__ inline void wgmma_values(WgmmaTile<columns>& d, const Fragment& a, uint64_t b) { \
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, " accumulate                               \
                 ", 0;\n"                                                                     \
                 "wgmma.mma_async.sync.aligned.m64n" #columns                                 \
                 "k16.f32.bf16.bf16 "                                                         \
                 "{" TAKT_SLOTS_##count "}, " operands ", p, 1, 1, 1;\n}"                     \
                 : TAKT_VALUES_##count(0)                                                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(1));               \
  }

TAKT_DEFINE_WGMMA_VALUES(64, 32, "{%32, %33, %34, %35}, %36", "%37")
TAKT_DEFINE_WGMMA_VALUES(128, 64, "{%64, %65, %66, %67}, %68", "%69")

}  // namespace takt::cuda
