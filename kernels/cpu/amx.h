#pragma once

#include <cstddef>
#include <cstdint>

// Intel's matrix instructions, for a target that has them. They work on eight registers, each of up
// to 16 rows of 64 bytes. They are written in assembly because GCC's intrinsics do not tell the
// compiler which memory they touch.
namespace takt::cpu::amx {

inline constexpr int kRows = 16;
inline constexpr int kRowBytes = 64;

// The sizes of the registers, in the form that the processor reads. Unused ones are 0.
struct alignas(kRowBytes) Shapes {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};

  constexpr void set_rows(int index, int count) {
    rows[index] = static_cast<uint8_t>(count);
    row_bytes[index] = count == 0 ? 0 : kRowBytes;
  }
};

// `shapes` must be a constant: a change is slow, so a thread remembers which it has.
inline void configure(const Shapes& shapes) {
  static thread_local const Shapes* current = nullptr;
  if (current == &shapes) return;
  current = &shapes;
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

template <int kTo>
[[gnu::always_inline]] inline void zero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTo));
}

// Strides count words of four bytes.
template <int kTo, typename Word>
[[gnu::always_inline]] inline void load(const Word* from, ptrdiff_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTo) : "memory");
}

// The same, for data that should not push other data out of the L1 cache.
template <int kTo, typename Word>
[[gnu::always_inline]] inline void stream(const Word* from, ptrdiff_t stride) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTo) : "memory");
}

template <int kFrom, typename Word>
[[gnu::always_inline]] inline void store(Word* to, ptrdiff_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(kFrom) : "memory");
}

// sums[i][j] += in[i][k] . weights[k][j] over the words k, which are pairs of bf16.
template <int kSums, int kIn, int kWeights>
[[gnu::always_inline]] inline void add_pairs() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kIn), "i"(kWeights));
}

}  // namespace takt::cpu::amx
