// Integer arithmetic.

#include <algorithm>

#include "isa/opcodes.h"

namespace takt::emulator {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

// `value` has been extended to 64 bits by `type`.
Int128 widen(uint64_t value, Type type) {
  return type.is_signed() ? Int128{static_cast<int64_t>(value)} : Int128{value};
}

uint64_t high_product(uint64_t a, uint64_t b, Type type) {
  const Uint128 product =
      static_cast<Uint128>(widen(a, type)) * static_cast<Uint128>(widen(b, type));
  return static_cast<uint64_t>(product >> type.bits);
}

// The extended-precision forms: add, sub and mad with a carry in, a carry out or both.
void decode_with_carry(Decoder& decoder, bool carries_out) {
  const std::string_view opcode = decoder.opcode();
  const bool subtracts = opcode.starts_with("sub");
  const bool multiplies = opcode.starts_with("mad");
  const Predicate carry_in = opcode.ends_with('c') ? kCarry : kFalse;
  const Predicate carry_out = carries_out ? kCarry : kDiscard;
  const bool high = multiplies && decoder.take_one_of({"lo", "hi"}) == "hi";
  const Type type = decoder.type();
  const Type word = kU64.with_bits(type.bits);
  const Register out = decoder.destination(type);
  const Register a = decoder.source(type);
  const Register b = multiplies ? decoder.source(type) : decoder.symbols().constant(1, a.wide);
  const Register c = decoder.source(type);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const uint64_t x = type.extend(warp.value(a, lane));
      const uint64_t y = type.extend(warp.value(b, lane));
      const Uint128 left = word.extend(high ? high_product(x, y, type) : x * y);
      const Uint128 right = Uint128{warp.value(c, lane)} + (warp.test(carry_in) >> lane & 1);
      const Uint128 result = subtracts ? left - right : left + right;
      warp.set(out, lane, static_cast<uint64_t>(result));
      warp.write(carry_out, result >> type.bits != 0 ? kAllLanes : 0, kLaneBit[lane]);
    });
  });
}

void decode_carry_in(Decoder& decoder) { decode_with_carry(decoder, decoder.take("cc")); }

void decode_add_or_subtract(Decoder& decoder) {
  if (decoder.take("cc")) return decode_with_carry(decoder, true);
  with_word_type(decoder.type(), [&]<class T>(T) {
    if (decoder.opcode() == "add") {
      emit_lanewise<T, T, T>(decoder, [](T a, T b) { return a + b; });
    } else {
      emit_lanewise<T, T, T>(decoder, [](T a, T b) { return a - b; });
    }
  });
}

template <class Out, class In>
void emit_product(Decoder& decoder, bool adds) {
  const auto product = [](In a, In b) { return static_cast<Out>(a) * static_cast<Out>(b); };
  if (adds) {
    emit_lanewise<Out, In, In, Out>(decoder, [=](In a, In b, Out c) { return product(a, b) + c; });
  } else {
    emit_lanewise<Out, In, In>(decoder, product);
  }
}

void decode_multiply(Decoder& decoder) {
  if (decoder.take("cc")) return decode_with_carry(decoder, true);
  const bool adds = decoder.opcode() == "mad";
  const Type type = decoder.type();
  if (decoder.take("lo")) {
    with_word_type(type, [&]<class T>(T) { emit_product<T, T>(decoder, adds); });
  } else if (decoder.take("wide")) {
    with_integer_type(type, [&]<class T>(T) {
      emit_product<std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>, T>(decoder, adds);
    });
  } else {
    decoder.require({"hi"});
    const auto high = [=](const Scalars& in) { return high_product(in[0], in[1], type) + in[2]; };
    if (adds) return emit_scalar(decoder, type, {type, type, type}, high);
    emit_scalar(decoder, type, {type, type}, high);
  }
}

void decode_multiply24(Decoder& decoder) {
  const int shift = decoder.take_one_of({"lo", "hi"}) == "hi" ? 16 : 0;
  const Type type = decoder.type();
  const Type factor = type.with_bits(24);
  const auto product = [=](const Scalars& in) { return (in[0] * in[1] >> shift) + in[2]; };
  if (decoder.opcode() == "mad24")
    return emit_scalar(decoder, type, {factor, factor, type}, product);
  emit_scalar(decoder, type, {factor, factor}, product);
}

// Division by zero gives an unspecified value and no fault; all ones is the least likely to pass.
void decode_divide(Decoder& decoder) {
  const bool remainder = decoder.opcode() == "rem";
  with_integer_type(decoder.type(), [&]<class T>(T) {
    emit_lanewise<T, T, T>(decoder, [=](T a, T b) -> T {
      if (b == 0) return static_cast<T>(-1);
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) return remainder ? 0 : static_cast<T>(-a);
      return static_cast<T>(remainder ? a % b : a / b);
    });
  });
}

void decode_min_or_max(Decoder& decoder) {
  with_integer_type(decoder.type(), [&]<class T>(T) {
    if (decoder.opcode() == "min") {
      emit_lanewise<T, T, T>(decoder, [](T a, T b) { return std::min(a, b); });
    } else {
      emit_lanewise<T, T, T>(decoder, [](T a, T b) { return std::max(a, b); });
    }
  });
}

void decode_negate(Decoder& decoder) {
  with_word_type(decoder.type(),
                 [&]<class T>(T) { emit_lanewise<T, T>(decoder, [](T a) { return T{0} - a; }); });
}

void decode_absolute(Decoder& decoder) {
  const Type type = decoder.type();
  emit_scalar(decoder, type, {type},
              [](const Scalars& in) { return in[0] >> 63 != 0 ? 0 - in[0] : in[0]; });
}

void decode_absolute_difference(Decoder& decoder) {
  const Type type = decoder.type();
  emit_scalar(decoder, type, {type, type, type}, [=](const Scalars& in) {
    return in[2] + (widen(in[0], type) < widen(in[1], type) ? in[1] - in[0] : in[0] - in[1]);
  });
}

void decode_byte_dot_product(Decoder& decoder) {
  const Type a = decoder.type().with_bits(8);
  const Type b = decoder.type().with_bits(8);
  emit_scalar(decoder, kU32, {kU32, kU32, kU32}, [=](const Scalars& in) {
    uint64_t sum = in[2];
    for (int shift = 0; shift < 32; shift += 8) {
      sum += a.extend(in[0] >> shift) * b.extend(in[1] >> shift);
    }
    return sum;
  });
}

}  // namespace

bool decode_integer(Decoder& decoder) {
  if (decoder.has_float_type()) return false;
  return dispatch(decoder, {{"add", decode_add_or_subtract},
                            {"sub", decode_add_or_subtract},
                            {"addc", decode_carry_in},
                            {"subc", decode_carry_in},
                            {"madc", decode_carry_in},
                            {"mul", decode_multiply},
                            {"mad", decode_multiply},
                            {"mul24", decode_multiply24},
                            {"mad24", decode_multiply24},
                            {"div", decode_divide},
                            {"rem", decode_divide},
                            {"min", decode_min_or_max},
                            {"max", decode_min_or_max},
                            {"neg", decode_negate},
                            {"abs", decode_absolute},
                            {"sad", decode_absolute_difference},
                            {"dp4a", decode_byte_dot_product}});
}

}  // namespace takt::emulator
