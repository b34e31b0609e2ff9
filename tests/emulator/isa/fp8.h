#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

// e4m3: a bias of 7, subnormals in units of 2^-9, no infinities, and NaN where all seven bits
// are 1.
namespace takt::emulator {

// bf16 holds each value exactly.
inline constexpr std::array<uint16_t, 256> kE4m3AsBf16 = [] {
  std::array<uint16_t, 256> table{};
  for (uint32_t code = 0; code < 0x80; ++code) {
    const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(code) / 512) >> 16;
    const uint32_t normal = code == 0x7F ? 0x7FFF : (code << 4) + ((127 - 7) << 7);
    table[code] = static_cast<uint16_t>(code < 8 ? subnormal : normal);
    table[code | 0x80] = table[code] | 0x8000;
  }
  return table;
}();

// As cvt.rn.satfinite: whatever is beyond 448 becomes 448.
inline uint32_t nearest_e4m3(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t size = bits & 0x7FFFFFFF;
  if (size > 0x7F800000) return 0x7F;
  // Floats from 2^14 on are 2^-9 apart, so the addition rounds to a subnormal's units.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0x1p14F) & 0xF;
  const uint32_t normal = ((size + 0x7FFFF + (size >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  const bool is_normal = size >= std::bit_cast<uint32_t>(0x1p-6F);
  return (bits >> 24 & 0x80) | (is_normal ? std::min(normal, 0x7EU) : subnormal);
}

}  // namespace takt::emulator
