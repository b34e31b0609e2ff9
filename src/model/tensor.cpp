#include "takt/model/tensor.h"

#include <bit>
#include <cstring>
#include <type_traits>

#include "takt/core/check.h"

namespace takt {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

struct F16 {
  uint16_t bits;
};

float widen(float value) { return value; }

float widen(Bf16 value) { return to_float(value); }

float widen(F16 value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t rest = value.bits & 0x7fffU;
  if (rest >= 0x7c00) return std::bit_cast<float>(sign | 0x7f800000U | (rest << 13));
  // The exponent biases are 15 and 127. A subnormal counts units of 2^-24.
  const float size = rest < 0x400 ? static_cast<float>(rest) * 0x1p-24F
                                  : std::bit_cast<float>((rest << 13) + ((127U - 15U) << 23));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(size));
}

template <typename From, typename To>
void convert(const std::byte* data, int64_t first, std::span<To> out) {
  const std::byte* source = data + (static_cast<size_t>(first) * sizeof(From));
  if constexpr (std::is_same_v<From, To>) {
    std::memcpy(out.data(), source, out.size_bytes());
  } else {
    for (To& target : out) {
      From value;
      std::memcpy(&value, source, sizeof value);
      source += sizeof value;
      if constexpr (std::is_same_v<To, Bf16>) {
        target = to_bf16(widen(value));
      } else {
        target = widen(value);
      }
    }
  }
}

template <typename To>
void read_as(const Tensor& tensor, int64_t first, std::span<To> out) {
  TAKT_CHECK(first >= 0 && first + std::ssize(out) <= int64_t{tensor.rows} * tensor.columns);
  if (out.empty()) return;
  switch (tensor.type) {
    case DataType::kBf16:
      convert<Bf16>(tensor.data.get(), first, out);
      break;
    case DataType::kF16:
      convert<F16>(tensor.data.get(), first, out);
      break;
    case DataType::kF32:
      convert<float>(tensor.data.get(), first, out);
      break;
  }
}

}  // namespace

void Tensor::read(int64_t first, std::span<Bf16> out) const { read_as(*this, first, out); }

void Tensor::read(int64_t first, std::span<float> out) const { read_as(*this, first, out); }

}  // namespace takt
