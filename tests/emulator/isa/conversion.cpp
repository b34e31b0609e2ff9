// cvt.

#include <algorithm>
#include <cmath>

#include "isa/float_formats.h"
#include "isa/fp8.h"
#include "isa/opcodes.h"

namespace takt::emulator {
namespace {

struct Conversion {
  Type to;
  Type from;
  Rounding rounding = Rounding::kNearest;
  bool to_integral = false;
  bool flushes = false;
  bool saturates = false;
  bool rectifies = false;
};

uint64_t largest(Type integer) {
  return UINT64_MAX >> (64 - integer.bits + (integer.is_signed() ? 1 : 0));
}

uint64_t clamp_integer(uint64_t value, Type to, Type from) {
  if (!from.is_signed() || value >> 63 == 0) return std::min(value, largest(to));
  return to.is_signed() ? std::max(value, ~largest(to)) : 0;
}

uint64_t float_to_integer(double value, Type to, Type from) {
  if (std::isnan(value)) return to.bits == 64 || from.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
  const double limit = std::ldexp(1.0, to.bits - (to.is_signed() ? 1 : 0));
  if (value >= limit) return largest(to);
  if (value >= 0) return static_cast<uint64_t>(value);
  return to.is_signed() ? static_cast<uint64_t>(static_cast<int64_t>(std::max(value, -limit))) : 0;
}

// A double that `conversion.rounding` takes to the same value as it would the integer.
double integer_to_double(uint64_t value, const Conversion& conversion) {
  const bool negative = conversion.from.is_signed() && value >> 63 != 0;
  const uint64_t magnitude = negative ? 0 - value : value;
  const int excess = std::max(0, 64 - std::countl_zero(magnitude) - 53);
  const uint64_t lost = magnitude & ((uint64_t{1} << excess) - 1);
  uint64_t kept = magnitude >> excess;
  if (lost != 0 && conversion.to.bits < 64) {
    kept |= 1;  // rounding to odd first makes a second rounding harmless
  } else if (lost != 0) {
    if (conversion.rounding == Rounding::kNearest) {
      kept += lost + (kept & 1) > uint64_t{1} << (excess - 1) ? 1 : 0;
    }
    if (conversion.rounding == (negative ? Rounding::kDown : Rounding::kUp)) ++kept;
  }
  const double result = static_cast<double>(kept) * static_cast<double>(uint64_t{1} << excess);
  return negative ? -result : result;
}

uint64_t convert(uint64_t bits, const Conversion& conversion) {
  const Type to = conversion.to;
  const Type from = conversion.from;
  if (!from.is_float() && !to.is_float()) {
    return conversion.saturates ? clamp_integer(bits, to, from) : bits;
  }
  double value = from.is_float() ? decode_float(bits, from) : integer_to_double(bits, conversion);
  if (conversion.flushes && from.is_float() && from.bits == 32)
    value = flush_subnormal(value, from);
  if (conversion.to_integral) value = round_to_integer(value, conversion.rounding);
  if (!to.is_float()) return float_to_integer(value, to, from);
  if (conversion.flushes && to.bits == 32) value = flush_subnormal(value, to);
  if (conversion.saturates) value = saturate(value);
  if (conversion.rectifies && value < 0) value = 0;
  return encode_float(value, to, conversion.rounding);
}

// The conversions in kernels' inner loops. Returns false for the rest.
bool emit_vectorised(Decoder& decoder, const Conversion& conversion) {
  if (conversion.flushes || conversion.saturates || conversion.rectifies ||
      conversion.to_integral || conversion.rounding != Rounding::kNearest) {
    return false;
  }
  const Type to = conversion.to;
  const Type from = conversion.from;
  const auto is_bf16 = [](Type type) { return type.kind == Type::Kind::kBrainFloat; };
  const auto is_f32 = [](Type type) {
    return type.kind == Type::Kind::kFloat && type.bits == 32 && !type.packed;
  };
  if (is_bf16(to) && is_f32(from) && to.packed) {
    emit_lanewise<uint32_t, float, float>(decoder, [](float high, float low) {
      return nearest_bf16(high) << 16 | nearest_bf16(low);
    });
  } else if (is_bf16(to) && is_f32(from)) {
    emit_lanewise<uint32_t, float>(decoder, [](float value) { return nearest_bf16(value); });
  } else if (is_f32(to) && is_bf16(from)) {
    emit_lanewise<float, uint32_t>(decoder, [](uint32_t bits) { return from_bf16(bits); });
  } else {
    return false;
  }
  return true;
}

void emit_integer_resize(Decoder& decoder, Type to, Type from) {
  const Register out = decoder.destination(to.in_any_register());
  const Register in = decoder.source(from.in_any_register());
  const auto emit = [&]<class Out, class In>(Out, In) {
    decoder.emit([=](Warp& warp, LaneMask lanes) {
      // Extension as (x & mask ^ sign) - sign, which vectorises where an arithmetic shift does not.
      const auto extend = [](Out x, Type type) {
        const auto mask = static_cast<Out>(UINT64_MAX >> (64 - type.bits));
        const auto sign = static_cast<Out>(type.is_signed() ? uint64_t{1} << (type.bits - 1) : 0);
        return ((x & mask) ^ sign) - sign;
      };
      Lanes<Out> result;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        result[lane] = extend(extend(static_cast<Out>(warp.values<In>(in)[lane]), from), to);
      }
      warp.write(out, result, lanes);
    });
  };
  with_word_type(out.wide ? kU64 : kU32, [&](auto out_word) {
    with_word_type(in.wide ? kU64 : kU32, [&](auto in_word) { emit(out_word, in_word); });
  });
}

void decode_to_fp8(Decoder& decoder) {
  decoder.require({"rn", "satfinite", "e4m3x2", "f32"});
  emit_lanewise<uint32_t, float, float>(
      decoder, [](float high, float low) { return nearest_e4m3(high) << 8 | nearest_e4m3(low); });
}

void decode_from_fp8(Decoder& decoder) {
  decoder.require({"rn", "f16x2", "e4m3x2"});
  const auto widen = [](uint32_t code) {
    const float value = from_bf16(kE4m3AsBf16[code & 0xFF]);
    return static_cast<uint32_t>(encode_float(value, kF32.with_bits(16), Rounding::kNearest));
  };
  emit_lanewise<uint32_t, uint32_t>(
      decoder, [=](uint32_t pair) { return widen(pair >> 8) << 16 | widen(pair); });
}

void decode_convert(Decoder& decoder) {
  if (decoder.has("e4m3x2") && decoder.has("satfinite")) return decode_to_fp8(decoder);
  if (decoder.has("e4m3x2")) return decode_from_fp8(decoder);
  const std::string_view rounding =
      decoder.take_one_of({"rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi"});
  Conversion conversion{.to = decoder.type(),
                        .from = decoder.type(),
                        .rounding = parse_rounding(rounding),
                        .to_integral = rounding.ends_with('i'),
                        .flushes = decoder.take("ftz"),
                        .saturates = decoder.take("sat"),
                        .rectifies = decoder.take("relu")};
  const Type to = conversion.to;
  const Type from = conversion.from;
  if (!to.is_float() && !from.is_float() && !conversion.saturates) {
    return emit_integer_resize(decoder, to, from);
  }
  if (emit_vectorised(decoder, conversion)) return;
  if (to.packed) {
    conversion.to = to.with_bits(16);
    emit_scalar(decoder, to, {from, from}, [=](const Scalars& in) {
      return convert(in[0], conversion) << 16 | convert(in[1], conversion);
    });
  } else {
    emit_scalar(decoder, to.in_any_register(), {from.in_any_register()},
                [=](const Scalars& in) { return convert(in[0], conversion); });
  }
}

}  // namespace

bool decode_conversion(Decoder& decoder) { return dispatch(decoder, {{"cvt", decode_convert}}); }

}  // namespace takt::emulator
