#include "isa/float_formats.h"

#include <algorithm>
#include <cmath>

namespace takt::emulator {
namespace {

// A format narrower than a double.
struct Format {
  int bits;
  int fraction_bits;

  explicit Format(Type type) : bits(type.bits), fraction_bits(type.bits == 32 ? 23 : 10) {
    if (type.kind == Type::Kind::kBrainFloat) fraction_bits = 7;
  }
  [[nodiscard]] uint64_t sign() const { return uint64_t{1} << (bits - 1); }
  [[nodiscard]] uint64_t infinity() const { return sign() - (uint64_t{1} << fraction_bits); }
  [[nodiscard]] int min_exponent() const { return 2 - (1 << (bits - fraction_bits - 2)); }
};

}  // namespace

Rounding parse_rounding(std::string_view modifier) {
  if (modifier.starts_with("rz")) return Rounding::kTowardZero;
  if (modifier.starts_with("rm")) return Rounding::kDown;
  return modifier.starts_with("rp") ? Rounding::kUp : Rounding::kNearest;
}

double round_to_integer(double value, Rounding rounding) {
  if (rounding == Rounding::kTowardZero) return std::trunc(value);
  if (rounding == Rounding::kDown) return std::floor(value);
  return rounding == Rounding::kUp ? std::ceil(value) : std::rint(value);
}

double decode_float(uint64_t bits, Type type) {
  if (type.bits == 64) return std::bit_cast<double>(bits);
  if (type.bits == 32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (type.kind == Type::Kind::kBrainFloat) return from_bf16(static_cast<uint32_t>(bits));
  // Moved into a float's fields, an f16 is too small by the difference of the biases, 127 - 15.
  const auto magnitude = static_cast<uint32_t>(bits & 0x7FFF);
  double value = double{std::bit_cast<float>(magnitude << 13)} * 0x1p112;
  if (magnitude >= 0x7C00) value = magnitude == 0x7C00 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -value : value;
}

uint64_t encode_float(double value, Type type, Rounding rounding) {
  if (type.bits == 64) return std::bit_cast<uint64_t>(value);
  const Format format(type);
  if (std::isnan(value)) return format.sign() - 1;
  if (type.bits == 32 && rounding == Rounding::kNearest) {
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  }
  const uint64_t sign = std::signbit(value) ? format.sign() : 0;
  if (std::isinf(value)) return sign | format.infinity();
  const int exponent = std::max(std::ilogb(value), format.min_exponent());
  const double units =
      round_to_integer(std::scalbn(value, format.fraction_bits - exponent), rounding);
  // The leading one of `units` adds 1 to the exponent field, as does a carry out of the fraction.
  const uint64_t magnitude =
      (static_cast<uint64_t>(exponent - format.min_exponent()) << format.fraction_bits) +
      static_cast<uint64_t>(std::fabs(units));
  const bool overflows_to_infinity =
      rounding == Rounding::kNearest || rounding == (sign != 0 ? Rounding::kDown : Rounding::kUp);
  return sign | std::min(magnitude, format.infinity() - (overflows_to_infinity ? 0 : 1));
}

double flush_subnormal(double value, Type type) {
  const int min_exponent = type.bits == 64 ? -1022 : Format(type).min_exponent();
  return std::ilogb(value) < min_exponent && !std::isnan(value) ? std::copysign(0.0, value) : value;
}

}  // namespace takt::emulator
