#pragma once

#include <bit>
#include <cstdint>

#include "isa/type.h"

// Compiles a hot function for processors with AVX2 and FMA too; the loader picks a version.
#if defined(__x86_64__)
#define TAKT_MULTIVERSION __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define TAKT_MULTIVERSION
#endif

namespace takt::emulator {

enum class Rounding : uint8_t { kNearest, kTowardZero, kDown, kUp };

// From "rn", "rzi" and so on. No modifier means to nearest.
Rounding parse_rounding(std::string_view modifier);

double round_to_integer(double value, Rounding rounding);

// `type` is one value of f16, bf16, f32 or f64. A double holds each of them exactly.
double decode_float(uint64_t bits, Type type);
uint64_t encode_float(double value, Type type, Rounding rounding);
// For .ftz: zero in place of what is subnormal in `type`.
double flush_subnormal(double value, Type type);
// For .sat: NaN becomes 0.
inline double saturate(double value) { return value > 1 ? 1 : (value > 0 ? value : 0); }

inline float from_bf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline uint32_t nearest_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace takt::emulator
