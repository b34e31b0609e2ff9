#include "kernels/cpu/rope.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rope.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

// Half a head is a multiple of 8 elements.
constexpr hn::CappedTag<float, 8> kFloats;
constexpr hn::CappedTag<Pair, 8> kPairs;
constexpr int kStep = static_cast<int>(hn::MaxLanes(kFloats));

// `out` may be `head`.
void rotate(const float* head, const float* rotation, int half, float* out) {
  for (int i = 0; i < half; i += kStep) {
    const auto cosine = hn::LoadU(kFloats, rotation + i);
    const auto sine = hn::LoadU(kFloats, rotation + half + i);
    const auto first = hn::LoadU(kFloats, head + i);
    const auto second = hn::LoadU(kFloats, head + half + i);
    hn::StoreU(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), kFloats, out + i);
    hn::StoreU(hn::MulAdd(first, sine, hn::Mul(second, cosine)), kFloats, out + half + i);
  }
}

// to_bf16() of each float, in the low half of its lane.
HWY_INLINE auto load_as_bf16(const float* from) {
  const auto values = hn::LoadU(kFloats, from);
  const auto bits = hn::BitCast(kPairs, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kPairs, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(bits, hn::Add(odd, hn::Set(kPairs, 0x7fff))));
  const auto is_nan = hn::RebindMask(kPairs, hn::IsNaN(values));
  return hn::IfThenElse(is_nan, hn::Set(kPairs, 0x7fc0), rounded);
}

void pair_up(const float* head, int half, Pair* out) {
  for (int i = 0; i < half; i += kStep) {
    const auto highs = hn::ShiftLeft<16>(load_as_bf16(head + half + i));
    hn::StoreU(hn::Or(load_as_bf16(head + i), highs), kPairs, out + i);
  }
}

void rotate_group(const HeadGroup& group, const float* rotation, const CacheView& cache,
                  int position) {
  const int half = cache.head_size / 2;
  for (ptrdiff_t head = 0; head < group.query_heads; ++head) {
    float* query = group.queries + (head * cache.head_size);
    rotate(query, rotation, half, query);
    for (int i = 0; group.bf16_queries && i < cache.head_size; i += kStep) {
      hn::StoreU(hn::BitCast(kFloats, hn::ShiftLeft<16>(load_as_bf16(query + i))), kFloats,
                 query + i);
    }
  }
  float key[kMaxHeadSize];
  Pair key_pairs[kMaxHeadSize / 2];
  rotate(group.key, rotation, half, key);
  pair_up(key, half, key_pairs);

  Pair* tile = cache.tile(position);
  const ptrdiff_t slot = position % kTileSlots;
  for (ptrdiff_t i = 0; i < half; ++i) tile[(i * kTileSlots) + slot] = key_pairs[i];
  pair_up(group.value, half, tile + cache.values_offset() + (slot * half));
}

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(rotate_group);

void rotate_and_store(const HeadGroup& group, const float* rotation, const CacheView& cache,
                      int position) {
  HWY_DYNAMIC_DISPATCH(rotate_group)(group, rotation, cache, position);
}

}  // namespace takt::cpu
#endif
