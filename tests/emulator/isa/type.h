#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace takt::emulator {

struct Type {
  enum class Kind : uint8_t { kBits, kUnsigned, kSigned, kFloat, kBrainFloat, kPredicate };
  Kind kind = Kind::kBits;
  int bits = 32;
  bool packed = false;     // f16x2 or bf16x2
  bool any_width = false;  // ld, st and cvt accept a register wider than their type

  static std::optional<Type> parse(std::string_view name);

  [[nodiscard]] bool is_signed() const { return kind == Kind::kSigned; }
  [[nodiscard]] bool is_float() const { return kind == Kind::kFloat || kind == Kind::kBrainFloat; }
  [[nodiscard]] bool is_half() const { return is_float() && (packed || bits == 16); }
  [[nodiscard]] bool is_predicate() const { return kind == Kind::kPredicate; }
  [[nodiscard]] uint32_t bytes() const { return static_cast<uint32_t>(bits) / 8; }
  [[nodiscard]] Type with_bits(int width) const { return {kind, width}; }
  [[nodiscard]] Type in_any_register() const { return {kind, bits, packed, true}; }

  // The low bits of `value` as a 64-bit number of this type's signedness.
  [[nodiscard]] uint64_t extend(uint64_t value) const {
    const int unused = 64 - bits;
    return is_signed() ? static_cast<uint64_t>(static_cast<int64_t>(value << unused) >> unused)
                       : value << unused >> unused;
  }
};

template <class T>
constexpr Type kTypeOf = {std::is_floating_point_v<T> ? Type::Kind::kFloat
                          : std::is_signed_v<T>       ? Type::Kind::kSigned
                                                      : Type::Kind::kUnsigned,
                          sizeof(T) * 8};

constexpr Type kU32 = kTypeOf<uint32_t>;
constexpr Type kU64 = kTypeOf<uint64_t>;
constexpr Type kF32 = kTypeOf<float>;

// How a lane of a register holds a T.
template <class T>
using Stored = std::conditional_t<(sizeof(T) < 4), uint32_t, T>;

}  // namespace takt::emulator
