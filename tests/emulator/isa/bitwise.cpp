// Logic, shifts and bit fields.

#include <algorithm>

#include "isa/opcodes.h"

namespace takt::emulator {
namespace {

uint64_t low_bits(uint64_t count) { return count >= 64 ? UINT64_MAX : (uint64_t{1} << count) - 1; }

template <class F>
void decode_logic(Decoder& decoder) {
  const Type type = decoder.type();
  if (!type.is_predicate()) {
    return with_word_type(type, [&]<class T>(T) { emit_lanewise<T, T, T>(decoder, F{}); });
  }
  const Predicate out = decoder.predicate();
  const Predicate a = decoder.predicate();
  const Predicate b = decoder.predicate();
  decoder.emit(
      [=](Warp& warp, LaneMask lanes) { warp.write(out, F{}(warp.test(a), warp.test(b)), lanes); });
}

void decode_not(Decoder& decoder) {
  const Type type = decoder.type();
  if (!type.is_predicate()) {
    return with_word_type(
        type, [&]<class T>(T) { emit_lanewise<T, T>(decoder, [](T a) { return ~a; }); });
  }
  const Predicate out = decoder.predicate();
  const Predicate a = decoder.predicate();
  decoder.emit([=](Warp& warp, LaneMask lanes) { warp.write(out, ~warp.test(a), lanes); });
}

void decode_is_zero(Decoder& decoder) {
  const Type type = decoder.type();
  emit_scalar(decoder, type, {type}, [](const Scalars& in) { return in[0] == 0 ? 1 : 0; });
}

// Amounts of the type's width or more shift everything out. The usual amount is a small immediate,
// whose loop vectorises.
template <class T, class F>
void emit_shift(Decoder& decoder, F shift) {
  constexpr uint32_t kBits = sizeof(T) * 8;
  const ptx::Operand& amount = decoder.peek_operand(2);
  if (amount.kind == ptx::Operand::Kind::kInteger && static_cast<uint64_t>(amount.value) < kBits) {
    const auto count = static_cast<uint32_t>(amount.value);
    emit_lanewise<T, T, uint32_t>(decoder, [=](T a, uint32_t) { return shift(a, count); });
  } else {
    emit_lanewise<T, T, uint32_t>(decoder, [=](T a, uint32_t count) {
      return count < kBits ? shift(a, count) : shift(shift(a, kBits - 1), 1);
    });
  }
}

void decode_shift_left(Decoder& decoder) {
  with_word_type(decoder.type(), [&]<class T>(T) {
    emit_shift<T>(decoder, [](T a, uint32_t count) { return a << count; });
  });
}

void decode_shift_right(Decoder& decoder) {
  with_integer_type(decoder.type(), [&]<class T>(T) {
    emit_shift<T>(decoder, [](T a, uint32_t count) { return static_cast<T>(a >> count); });
  });
}

void decode_funnel_shift(Decoder& decoder) {
  const bool left = decoder.take_one_of({"l", "r"}) == "l";
  const bool clamps = decoder.take_one_of({"clamp", "wrap"}) == "clamp";
  decoder.require({"b32"});
  emit_lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(
      decoder, [=](uint64_t low, uint64_t high, uint32_t amount) {
        const uint32_t count = clamps ? std::min(amount, 32U) : amount & 31;
        const uint64_t both = high << 32 | low;
        return left ? both << count >> 32 : both >> count;
      });
}

void decode_lookup_logic(Decoder& decoder) {
  decoder.require({"b32"});
  emit_scalar(decoder, kU32, {kU32, kU32, kU32, kU32}, [](const Scalars& in) {
    uint64_t result = 0;
    for (int row = 0; row < 8; ++row) {
      const auto term = [&](int source) {
        return (row >> (2 - source) & 1) != 0 ? in[source] : ~in[source];
      };
      if ((in[3] >> row & 1) != 0) result |= term(0) & term(1) & term(2);
    }
    return result;
  });
}

void decode_permute(Decoder& decoder) {
  decoder.require({"b32"});
  emit_lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(
      decoder, [](uint64_t low, uint64_t high, uint32_t selectors) {
        uint32_t result = 0;
        for (int i = 0; i < 4; ++i, selectors >>= 4) {
          uint32_t byte = (high << 32 | low) >> ((selectors & 7) * 8) & 0xFF;
          if ((selectors & 8) != 0) byte = byte >= 0x80 ? 0xFF : 0;
          result |= byte << (i * 8);
        }
        return result;
      });
}

void decode_extract_field(Decoder& decoder) {
  const Type type = decoder.type();
  const Type byte = kU32.with_bits(8);
  emit_scalar(decoder, type, {type, byte, byte}, [=](const Scalars& in) -> uint64_t {
    if (in[2] == 0) return 0;
    uint64_t field = in[1] < 64 ? in[0] >> in[1] : 0;
    if (type.is_signed()) {
      field = static_cast<uint64_t>(static_cast<int64_t>(in[0]) >> std::min<uint64_t>(in[1], 63));
    }
    return type.with_bits(static_cast<int>(std::min<uint64_t>(in[2], 64))).extend(field);
  });
}

void decode_insert_field(Decoder& decoder) {
  const Type type = decoder.type();
  const Type byte = kU32.with_bits(8);
  emit_scalar(decoder, type, {type, type, byte, byte}, [](const Scalars& in) {
    if (in[2] >= 64) return in[1];
    const uint64_t field = low_bits(in[3]) << in[2];
    return (in[1] & ~field) | (in[0] << in[2] & field);
  });
}

void decode_bit_mask(Decoder& decoder) {
  const bool clamps = decoder.take_one_of({"clamp", "wrap"}) == "clamp";
  decoder.require({"b32"});
  emit_scalar(decoder, kU32, {kU32, kU32}, [=](const Scalars& in) {
    const auto limit = [=](uint64_t n) { return clamps ? std::min<uint64_t>(n, 32) : n & 31; };
    return low_bits(limit(in[1])) << limit(in[0]);
  });
}

void decode_count_ones(Decoder& decoder) {
  emit_scalar(decoder, kU32, {decoder.type()},
              [](const Scalars& in) { return std::popcount(in[0]); });
}

void decode_count_leading_zeros(Decoder& decoder) {
  const Type type = decoder.type();
  emit_scalar(decoder, kU32, {type},
              [=](const Scalars& in) { return std::countl_zero(in[0]) - (64 - type.bits); });
}

void decode_find_highest(Decoder& decoder) {
  const bool as_shift = decoder.take("shiftamt");
  const Type type = decoder.type();
  emit_scalar(decoder, kU32, {type}, [=](const Scalars& in) {
    const int position =
        63 - std::countl_zero(type.is_signed() && in[0] >> 63 != 0 ? ~in[0] : in[0]);
    return static_cast<uint32_t>(as_shift && position >= 0 ? type.bits - 1 - position : position);
  });
}

void decode_reverse(Decoder& decoder) {
  const Type type = decoder.type();
  emit_scalar(decoder, type, {type}, [=](const Scalars& in) {
    uint64_t result = 0;
    for (int bit = 0; bit < type.bits; ++bit) result = result << 1 | (in[0] >> bit & 1);
    return result;
  });
}

}  // namespace

bool decode_bitwise(Decoder& decoder) {
  return dispatch(decoder, {{"and", decode_logic<std::bit_and<>>},
                            {"or", decode_logic<std::bit_or<>>},
                            {"xor", decode_logic<std::bit_xor<>>},
                            {"not", decode_not},
                            {"cnot", decode_is_zero},
                            {"shl", decode_shift_left},
                            {"shr", decode_shift_right},
                            {"shf", decode_funnel_shift},
                            {"lop3", decode_lookup_logic},
                            {"prmt", decode_permute},
                            {"bfe", decode_extract_field},
                            {"bfi", decode_insert_field},
                            {"bmsk", decode_bit_mask},
                            {"popc", decode_count_ones},
                            {"clz", decode_count_leading_zeros},
                            {"bfind", decode_find_highest},
                            {"brev", decode_reverse}});
}

}  // namespace takt::emulator
