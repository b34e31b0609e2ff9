// Vector helpers for the kernels. Highway includes a kernel once for each instruction set, and this
// guard lets the header in once each time.
#if defined(TAKT_KERNELS_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAKT_KERNELS_CPU_SIMD_INL_H
#undef TAKT_KERNELS_CPU_SIMD_INL_H
#else
#define TAKT_KERNELS_CPU_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/cpu/layout.h"

// An array of vectors stays in registers only if every loop over it is unrolled.
#define TAKT_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, kMaxLanes>;
using PairTag = hn::RebindToUnsigned<FloatTag>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Pairs = hn::Vec<PairTag>;

inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(FloatTag()));

// Rows in a tile of rows x 2 vectors. Two FMA ports at latency 4 need 8 independent chains. 6 rows
// give 12, and leave 4 of AVX2's 16 registers for the weights, their mask and the broadcast. With
// 32 registers, the limit is the general registers that point at the rows.
inline constexpr int kTileRows = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 8 : 6;

HWY_INLINE Floats splat(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Pairs splat_word(float bits) { return hn::BitCast(PairTag(), splat(bits)); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(FloatTag(), from); }
HWY_INLINE Pairs load(const Pair* from) { return hn::LoadU(PairTag(), from); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, FloatTag(), to); }

HWY_INLINE float sum_of(Floats values) { return hn::GetLane(hn::SumOfLanes(FloatTag(), values)); }
HWY_INLINE float max_of(Floats values) { return hn::GetLane(hn::MaxOfLanes(FloatTag(), values)); }

HWY_INLINE Floats lows_of(Pairs pairs) { return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(pairs)); }
HWY_INLINE Floats highs_of(Pairs pairs) {
  return hn::BitCast(FloatTag(), hn::And(pairs, hn::Set(PairTag(), 0xffff0000)));
}

// sum += a * b. An AVX2 tile needs all 16 registers, and left to itself GCC overwrites a factor
// instead of the sum and then spills, which halves the speed.
HWY_INLINE void accumulate(Floats a, Floats b, Floats& sum) {
#if HWY_TARGET == HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// sum += the products of a's and b's signed 16-bit halves.
HWY_INLINE void accumulate_words(Pairs a, Pairs b, Pairs& sum) {
#if HWY_TARGET == HWY_AVX3
  sum.raw = _mm512_add_epi32(sum.raw, _mm512_madd_epi16(a.raw, b.raw));
  asm("" : "+v"(sum.raw));  // or GCC takes all the products first, and spills them
#elif HWY_TARGET == HWY_AVX2
  sum.raw = _mm256_add_epi32(sum.raw, _mm256_madd_epi16(a.raw, b.raw));
  asm("" : "+x"(sum.raw));
#elif HWY_TARGET == HWY_SSSE3
  sum.raw = _mm_add_epi32(sum.raw, _mm_madd_epi16(a.raw, b.raw));
  asm("" : "+x"(sum.raw));
#else
  const auto lows = hn::Mul(hn::ShiftRight<16>(hn::BitCast(IntTag(), hn::ShiftLeft<16>(a))),
                            hn::ShiftRight<16>(hn::BitCast(IntTag(), hn::ShiftLeft<16>(b))));
  const auto highs = hn::Mul(hn::ShiftRight<16>(hn::BitCast(IntTag(), a)),
                             hn::ShiftRight<16>(hn::BitCast(IntTag(), b)));
  sum = hn::Add(sum, hn::BitCast(PairTag(), hn::Add(lows, highs)));
#endif
}

// Extensions that Highway has no target for. Only code that Target allows may reach them.
#if HWY_TARGET == HWY_AVX3
// sum += the products of a's unsigned bytes and b's signed ones.
HWY_INLINE void accumulate_bytes(Pairs a, Pairs b, Pairs& sum) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
}

// sum += the products of a's and b's bf16 halves.
HWY_INLINE void accumulate_pairs(Pairs a, Pairs b, Floats& sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
}

// Rounds to bf16. Neighbours share a pair, and all of `first` comes before `second`.
HWY_INLINE Pairs round_in_order(Floats first, Floats second) {
  Pairs pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(first.raw), "v"(second.raw));
  return pairs;
}
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE void accumulate_bytes(Pairs a, Pairs b, Pairs& sum) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
}
#endif

// e^x for x <= 0. Highway's Exp() does not fit: it turns NaN into 0, which would hide a fault, and
// returns subnormals, which some processors multiply very slowly. Here NaN stays NaN, and results
// below e^-70 are 0.
HWY_INLINE Floats exp_of_negative(Floats x) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 + 127 rounds, and leaves n + 127 in the low bits.
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats biased = hn::MulAdd(x, splat(0x1.715476p0F), rounder);
  const Floats n = hn::Sub(biased, rounder);
  // ln 2 in two parts; the first is short enough for its product with n to be exact.
  const Floats r =
      hn::NegMulAdd(n, splat(0x1.7f7d1cp-20F), hn::NegMulAdd(n, splat(0x1.62e4p-1F), x));
  // Taylor's series: with |r| <= ln 2 / 2, the first term left out is r^8 / 8! < 2^-27.
  Floats sum = hn::MulAdd(splat(1.0F / 5040), r, splat(1.0F / 720));
  sum = hn::MulAdd(sum, r, splat(1.0F / 120));
  sum = hn::MulAdd(sum, r, splat(1.0F / 24));
  sum = hn::MulAdd(sum, r, splat(1.0F / 6));
  sum = hn::MulAdd(sum, r, splat(0.5F));
  sum = hn::MulAdd(sum, r, splat(1));
  sum = hn::MulAdd(sum, r, splat(1));
  const Floats power = hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::BitCast(PairTag(), biased)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-70)), hn::Mul(sum, power));
}

HWY_INLINE Floats silu(Floats x) {
  const Floats decay = exp_of_negative(hn::Neg(hn::Abs(x)));
  const Floats numerator = hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, decay), x);
  return hn::Div(numerator, hn::Add(decay, splat(1)));
}

}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
