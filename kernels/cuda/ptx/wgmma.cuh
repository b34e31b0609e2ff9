#pragma once

#include <array>
#include <cstdint>

#include "kernels/cuda/ptx/shared.cuh"

// Warpgroup tensor-core instructions, sm_90a only. A warpgroup is four warps from a multiple of 4.

namespace takt::cuda {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWgmmaRows = 64;
inline constexpr int kWgmmaDepth = 16;

// A thread's share of a 64 x kColumns result. Element 4 * j + 2 * h + e is at
// row 16 * warp + 8 * h + lane / 4, column 8 * j + 2 * (lane % 4) + e.
template <int kColumns>
using WgmmaTile = std::array<float, kColumns / 2>;

// Describes 16 of K in a K-major tile of swizzled 128-byte rows. The tile starts on an atom, and
// `address` is its start plus the offset along the first row: the hardware swizzles the sum.
__device__ inline uint64_t wgmma_descriptor(uint32_t address) {
  constexpr uint64_t kLeadingOffset = uint64_t{1} << 16;  // unused when swizzled
  constexpr uint64_t kAtomStride = uint64_t{kSwizzleAtomBytes / 16} << 32;
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  return ((address & 0x3ffff) >> 4) | kLeadingOffset | kAtomStride | kSwizzle128;
}

// Orders earlier accesses to the accumulators before the wgmmas that follow.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler takes a wgmma to finish at once. This stops it from moving a use of the
// accumulators across a fence or a wait.
template <size_t kCount>
__device__ inline void pin_registers(std::array<float, kCount>& values) {
#pragma unroll
  for (size_t i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int kRegisters>
__device__ inline void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ inline void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Barriers for one warpgroup. Barrier 0 is __syncthreads()'s.
__device__ inline void warpgroup_sync(int warpgroup) {
  asm volatile("barrier.sync %0, %1;" ::"r"(warpgroup + 1), "n"(kWarpgroupThreads) : "memory");
}

__device__ inline bool warpgroup_any(int warpgroup, bool vote) {
  uint32_t any = 0;
  asm volatile(
      "{\n"
      ".reg .pred vote, any;\n"
      "setp.ne.b32 vote, %1, 0;\n"
      "barrier.red.or.pred any, %2, %3, vote;\n"
      "selp.u32 %0, 1, 0, any;\n"
      "}"
      : "=r"(any)
      : "r"(static_cast<uint32_t>(vote)), "r"(warpgroup + 1), "n"(kWarpgroupThreads)
      : "memory");
  return any != 0;
}

// Stores four 8 x 8 matrices of 16-bit values, transposed. A lane holds two neighbours in row
// lane / 4 of each, and gives the address for column lane % 8 of matrix lane / 8.
__device__ inline void store_transposed_matrices(uint32_t address,
                                                 const std::array<uint32_t, 4>& pairs) {
  asm volatile(
      "stmatrix.sync.aligned.x4.trans.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
      : "memory");
}

// Inline assembly has no loops, so each width spells out its operands.
// clang-format off
#define TAKT_SLOTS_4 "%0, %1, %2, %3"
#define TAKT_SLOTS_8 TAKT_SLOTS_4 ", %4, %5, %6, %7"
#define TAKT_SLOTS_16 TAKT_SLOTS_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TAKT_SLOTS_32 TAKT_SLOTS_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TAKT_SLOTS_64 TAKT_SLOTS_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TAKT_SLOTS_128 TAKT_SLOTS_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106" \
  ", %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117" \
  ", %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
// clang-format on

#define TAKT_VALUES_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define TAKT_VALUES_8(i) TAKT_VALUES_4(i), TAKT_VALUES_4((i) + 4)
#define TAKT_VALUES_16(i) TAKT_VALUES_8(i), TAKT_VALUES_8((i) + 8)
#define TAKT_VALUES_32(i) TAKT_VALUES_16(i), TAKT_VALUES_16((i) + 16)
#define TAKT_VALUES_64(i) TAKT_VALUES_32(i), TAKT_VALUES_32((i) + 32)
#define TAKT_VALUES_128(i) TAKT_VALUES_64(i), TAKT_VALUES_64((i) + 64)

// d += a * b^T, asynchronously. The immediates say: negate neither operand, and both are K-major.
#define TAKT_DEFINE_WGMMA(columns, count, descriptors, accumulate)              \
  __device__ inline void wgmma(WgmmaTile<columns>& d, uint64_t a, uint64_t b) { \
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, " accumulate                 \
                 ", 0;\n"                                                       \
                 "wgmma.mma_async.sync.aligned.m64n" #columns                   \
                 "k16.f32.bf16.bf16 "                                           \
                 "{" TAKT_SLOTS_##count "}, " descriptors ", p, 1, 1, 0, 0;\n}" \
                 : TAKT_VALUES_##count(0)                                       \
                 : "l"(a), "l"(b), "r"(1));                                     \
  }

TAKT_DEFINE_WGMMA(16, 8, "%8, %9", "%10")
TAKT_DEFINE_WGMMA(64, 32, "%32, %33", "%34")
TAKT_DEFINE_WGMMA(128, 64, "%64, %65", "%66")
TAKT_DEFINE_WGMMA(256, 128, "%128, %129", "%130")

// The same for 32 of K in e4m3, which is always K-major. Unless it `adds`, it overwrites d.
#define TAKT_DEFINE_WGMMA_FP8(columns, count, descriptors, accumulate)                         \
  __device__ inline void wgmma_fp8(WgmmaTile<columns>& d, uint64_t a, uint64_t b, bool adds) { \
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, " accumulate                                \
                 ", 0;\n"                                                                      \
                 "wgmma.mma_async.sync.aligned.m64n" #columns                                  \
                 "k32.f32.e4m3.e4m3 "                                                          \
                 "{" TAKT_SLOTS_##count "}, " descriptors ", p, 1, 1;\n}"                      \
                 : TAKT_VALUES_##count(0)                                                      \
                 : "l"(a), "l"(b), "r"(static_cast<uint32_t>(adds)));                          \
  }

TAKT_DEFINE_WGMMA_FP8(16, 8, "%8, %9", "%10")
TAKT_DEFINE_WGMMA_FP8(64, 32, "%32, %33", "%34")
TAKT_DEFINE_WGMMA_FP8(128, 64, "%64, %65", "%66")

}  // namespace takt::cuda
