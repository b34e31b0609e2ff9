#include "isa/type.h"

#include <array>
#include <utility>

namespace takt::emulator {

std::optional<Type> Type::parse(std::string_view name) {
  using enum Kind;
  static constexpr auto kTypes = std::to_array<std::pair<std::string_view, Type>>({
      {"b8", {kBits, 8}},        {"b16", {kBits, 16}},          {"b32", {kBits, 32}},
      {"b64", {kBits, 64}},      {"u8", {kUnsigned, 8}},        {"u16", {kUnsigned, 16}},
      {"u32", {kUnsigned, 32}},  {"u64", {kUnsigned, 64}},      {"s8", {kSigned, 8}},
      {"s16", {kSigned, 16}},    {"s32", {kSigned, 32}},        {"s64", {kSigned, 64}},
      {"f16", {kFloat, 16}},     {"f16x2", {kFloat, 32, true}}, {"f32", {kFloat, 32}},
      {"f64", {kFloat, 64}},     {"bf16", {kBrainFloat, 16}},   {"bf16x2", {kBrainFloat, 32, true}},
      {"pred", {kPredicate, 1}},
  });
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

}  // namespace takt::emulator
