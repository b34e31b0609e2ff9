#pragma once

#include <algorithm>

#include "isa/decoder.h"

namespace takt::emulator {

// Combines two values that `type` has extended to 64 bits.
using Reduction = uint64_t (*)(uint64_t a, uint64_t b, Type type);

// The integer operators that atom, red and redux share. Null if the instruction names none.
inline Reduction take_reduction(Decoder& decoder) {
  constexpr auto kLess = [](uint64_t a, uint64_t b, Type type) {
    return type.is_signed() ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
  };
  using Less = decltype(kLess);
  if (decoder.take("add")) return [](uint64_t a, uint64_t b, Type) { return a + b; };
  if (decoder.take("and")) return [](uint64_t a, uint64_t b, Type) { return a & b; };
  if (decoder.take("or")) return [](uint64_t a, uint64_t b, Type) { return a | b; };
  if (decoder.take("xor")) return [](uint64_t a, uint64_t b, Type) { return a ^ b; };
  if (decoder.take("min")) {
    return [](uint64_t a, uint64_t b, Type type) { return Less{}(a, b, type) ? a : b; };
  }
  if (decoder.take("max")) {
    return [](uint64_t a, uint64_t b, Type type) { return Less{}(a, b, type) ? b : a; };
  }
  return nullptr;
}

}  // namespace takt::emulator
