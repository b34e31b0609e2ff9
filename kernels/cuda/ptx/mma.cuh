#pragma once

#include <array>
#include <cstdint>

// Warp-level tensor-core instructions, sm_80 and up. Lane l is in quad l / 4, and of an 8 x 8
// matrix it holds row l / 4, columns 2 * (l % 4) and the next.

namespace takt::cuda {

// Four 8 x 8 bf16 matrices. As a 16 x 16 operand: top left, bottom left, top right, bottom right.
using Fragment = std::array<uint32_t, 4>;

// A 16 x 8 float32 result: the lane's two columns of its upper row, then of the row 8 below.
using Accumulator = std::array<float, 4>;

// Lane l gives the address of row l % 8 of matrix l / 8.
__device__ inline Fragment load_matrices(uint32_t address) {
  Fragment f{};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
               : "r"(address)
               : "memory");
  return f;
}

__device__ inline Fragment load_matrices_transposed(uint32_t address) {
  Fragment f{};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
               : "r"(address)
               : "memory");
  return f;
}

// d += a * b^T, where b is 8 x 16, given as its left and right halves.
__device__ inline void mma(Accumulator& d, const Fragment& a, uint32_t b_left, uint32_t b_right) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right));
}

}  // namespace takt::cuda
