#pragma once

#include <cstdint>

namespace takt::cuda {

// Shared memory is named by 32-bit addresses in its own window, as the instructions take it.
__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The 128-byte swizzle repeats every 8 rows of 128 bytes, and is a function of the address.
inline constexpr int kSwizzleRowBytes = 128;
inline constexpr int kSwizzleAtomBytes = 8 * kSwizzleRowBytes;

// The block's dynamic shared memory, from its first whole atom on. The launch asks for
// kSwizzleAtomBytes more than the kernel uses.
__device__ inline uint32_t aligned_shared_memory() {
  extern __shared__ uint4 dynamic_shared[];
  constexpr uint32_t kMask = kSwizzleAtomBytes - 1;
  return (shared_address(dynamic_shared) + kMask) & ~kMask;
}

// Where a row's 16-byte chunk lies in a swizzled tile. The same chunk of 8 consecutive rows covers
// all 32 banks once.
template <int kRowBytes = kSwizzleRowBytes>
__device__ inline uint32_t swizzled_offset(int row, int chunk) {
  static_assert(kRowBytes % kSwizzleRowBytes == 0);
  return (row * kRowBytes) + ((chunk ^ (row & 7)) * 16);
}

__device__ inline void store_shared(uint32_t address, uint32_t value) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(value) : "memory");
}

__device__ inline void store_shared(uint32_t address, float first, float second) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(first), "f"(second)
               : "memory");
}

// Starts a 16-byte copy. If it is not `wanted`, reads nothing and writes zeros.
__device__ inline void copy_async(uint32_t address, const void* source, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address),
               "l"(__cvta_generic_to_global(source)), "r"(wanted ? 16 : 0)
               : "memory");
}

// Waits for this thread's copies. Other threads see them after a barrier.
__device__ inline void copy_async_wait() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace takt::cuda
