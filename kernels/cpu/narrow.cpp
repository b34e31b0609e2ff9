#include "kernels/cpu/narrow.h"

#include <bit>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/narrow.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBlockVectors = kBlockInputs / kLanes;
// Below this a scale's reciprocal could overflow.
constexpr float kLeastScale = 1e-30F;

struct Block {
  Floats values[kBlockVectors];
  float largest;  // magnitude
};

// Values from `count` on read as 0.
HWY_INLINE Floats load_first(const float* values, int count) {
  if (count >= kLanes) return load(values);
  const auto shown = hn::FirstN(FloatTag(), static_cast<size_t>(HWY_MAX(count, 0)));
  return hn::IfThenElseZero(shown, load(values));
}

HWY_INLINE Block load_block(const float* values, int count) {
  Block block;
  Floats largest = splat(0);
  TAKT_UNROLL for (int i = 0; i < kBlockVectors; ++i) {
    block.values[i] = load_first(values + (ptrdiff_t{i} * kLanes), count - (i * kLanes));
    largest = hn::Max(largest, hn::Abs(block.values[i]));
  }
  block.largest = max_of(largest);
  return block;
}

template <typename Integer>
HWY_INLINE void store_integers(Floats whole, Integer* out) {
  const hn::Rebind<Integer, FloatTag> tag;
  hn::StoreU(hn::DemoteTo(tag, hn::ConvertTo(IntTag(), whole)), tag, out);
}

template <typename Integer>
void quantize_row(const float* values, int inputs, float* out) {
  constexpr int kWords = kBlockInputs * sizeof(Integer) / sizeof(float);
  for (int input = 0; input < inputs; input += kBlockInputs, out += kWords + 2) {
    const Block block = load_block(values + input, inputs - input);
    const float scale = HWY_MAX(block.largest * (1.0F / 127), kLeastScale);
    Floats sums = splat(0);
    TAKT_UNROLL for (ptrdiff_t i = 0; i < kBlockVectors; ++i) {
      const Floats whole = hn::Round(hn::Mul(block.values[i], splat(1 / scale)));
      sums = hn::Add(sums, whole);
      store_integers(whole, reinterpret_cast<Integer*>(out) + (i * kLanes));
    }
    const float sum = sum_of(sums);  // exact, or else NaN
    const bool finite = !std::isnan(sum);
    out[kWords] = finite ? scale : sum;
    out[kWords + 1] = std::bit_cast<float>(finite ? -128 * static_cast<int32_t>(sum) : 0);
  }
}

void narrow(Arithmetic arithmetic, const float* values, int inputs, float* out) {
  if (arithmetic == Arithmetic::kInt8) return quantize_row<int16_t>(values, inputs, out);
  if (arithmetic == Arithmetic::kInt8Dot) return quantize_row<int8_t>(values, inputs, out);
#if HWY_TARGET == HWY_AVX3
  for (int input = 0; input < inputs; input += 2 * kLanes) {
    const Pairs pairs =
        round_in_order(load_first(values + input, inputs - input),
                       load_first(values + input + kLanes, inputs - input - kLanes));
    store(hn::BitCast(FloatTag(), pairs), out + (input / 2));
  }
#endif
}

HWY_INLINE Floats steps_of(Floats values, float scale) {
  return hn::Clamp(hn::Round(hn::Mul(values, splat(1 / scale))), splat(-128), splat(127));
}

// The sum of 32 squared rounding errors varies by 16% from one scale to the next, whereas the next
// bf16 scale is at most 0.8% coarser.
HWY_INLINE Bf16 best_scale(const Block& block) {
  constexpr int kTries = 8;
  const Bf16 nearest = to_bf16(HWY_MAX(block.largest / 127, kLeastScale));
  Bf16 best = nearest;
  float least = std::numeric_limits<float>::infinity();
  bool finite = true;
  for (int i = -1; i < kTries - 1; ++i) {
    const Bf16 scale = {static_cast<uint16_t>(nearest.bits + i)};
    Floats squares = splat(0);
    TAKT_UNROLL for (const Floats& values : block.values) {
      const Floats error =
          hn::NegMulAdd(steps_of(values, to_float(scale)), splat(to_float(scale)), values);
      squares = hn::MulAdd(error, error, squares);
    }
    const float error = sum_of(squares);
    finite = finite && !std::isnan(error);
    if (error < least) best = scale;
    least = HWY_MIN(error, least);
  }
  return finite ? best : to_bf16(std::numeric_limits<float>::quiet_NaN());
}

void quantize_blocks(const float* values, int blocks, int8_t* out, Bf16* scales) {
  for (int index = 0; index < blocks; ++index, values += kBlockInputs) {
    const Block block = load_block(values, kBlockInputs);
    scales[index] = best_scale(block);
    TAKT_UNROLL for (const Floats& vector : block.values) {
      store_integers(steps_of(vector, to_float(scales[index])), out);
      out += kLanes;
    }
  }
}

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(narrow);
HWY_EXPORT(quantize_blocks);

void narrow_row(Arithmetic arithmetic, const float* values, int inputs, float* out) {
  HWY_DYNAMIC_DISPATCH(narrow)(arithmetic, values, inputs, out);
}

void quantize_weights(const float* values, int blocks, int8_t* out, Bf16* scales) {
  HWY_DYNAMIC_DISPATCH(quantize_blocks)(values, blocks, out, scales);
}

}  // namespace takt::cpu
#endif
