#include "takt/model/tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>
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

// The exponent's bias is 7, a subnormal counts units of 2^-9, and only all ones is NaN.
constexpr std::array<float, 256> kFp8Values = [] {
  std::array<float, 256> values{};
  for (uint32_t bits = 0; bits < 0x80; ++bits) {
    values[bits] = bits < 8 ? static_cast<float>(bits) * 0x1p-9F
                            : std::bit_cast<float>((bits << 20) + ((127U - 7U) << 23));
    values[bits | 0x80] = -values[bits];
  }
  values[0x7f] = values[0xff] = std::numeric_limits<float>::quiet_NaN();
  return values;
}();

template <typename To>
void dequantize(const Tensor& tensor, int64_t first, std::span<To> out) {
  TAKT_CHECK(tensor.scales != nullptr);
  const int32_t block = tensor.scales->block_columns;
  while (!out.empty()) {
    const auto column = static_cast<int32_t>(first % tensor.columns);
    const float scale = tensor.scales->at(static_cast<int32_t>(first / tensor.columns), column);
    const size_t run = std::min(block - (column % block), tensor.columns - column);
    const std::span<To> part = out.first(std::min(run, out.size()));
    for (To& target : part) {
      const float value = kFp8Values[std::to_integer<size_t>(tensor.data.get()[first++])] * scale;
      if constexpr (std::is_same_v<To, Bf16>) {
        target = to_bf16(value);
      } else {
        target = value;
      }
    }
    out = out.subspan(part.size());
  }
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
    case DataType::kFp8:
      dequantize(tensor, first, out);
      break;
  }
}

// A part that starts inside a block, and ends in another, needs smaller blocks.
int32_t block_within(int32_t block, Extent part) {
  const bool in_one = part.first / block == (part.end() - 1) / block;
  return in_one ? std::max(part.count, block) : std::gcd(block, part.first);
}

std::shared_ptr<const TensorScales> scales_of_part(const TensorScales& all, Extent rows,
                                                   Extent columns) {
  TensorScales part{.block_rows = block_within(all.block_rows, rows),
                    .block_columns = block_within(all.block_columns, columns)};
  part.blocks_across = (columns.count + part.block_columns - 1) / part.block_columns;
  for (int32_t row = rows.first; row < rows.end(); row += part.block_rows) {
    for (int32_t column = columns.first; column < columns.end(); column += part.block_columns) {
      part.values.push_back(all.at(row, column));
    }
  }
  return std::make_shared<const TensorScales>(std::move(part));
}

}  // namespace

Tensor Tensor::part(Extent some_rows, Extent some_columns) const {
  TAKT_CHECK(some_rows.first >= 0 && some_rows.count > 0 && some_rows.end() <= rows);
  TAKT_CHECK(some_columns.first >= 0 && some_columns.count > 0 && some_columns.end() <= columns);
  if (some_rows.count == rows && some_columns.count == columns) return *this;
  const auto start_of = [&](int64_t row) {
    return data.get() +
           ((((some_rows.first + row) * columns) + some_columns.first) * element_bytes(type));
  };
  Tensor part{.type = type,
              .rows = some_rows.count,
              .columns = some_columns.count,
              .data = {data, start_of(0)}};
  if (scales) part.scales = scales_of_part(*scales, some_rows, some_columns);
  if (part.columns == columns) return part;

  const int64_t row_bytes = int64_t{part.columns} * element_bytes(type);
  const auto copy = std::make_shared<std::vector<std::byte>>();
  copy->reserve(part.rows * row_bytes);
  for (int32_t row = 0; row < part.rows; ++row) {
    copy->insert(copy->end(), start_of(row), start_of(row) + row_bytes);
  }
  part.data = {copy, copy->data()};
  return part;
}

void Tensor::read(int64_t first, std::span<Bf16> out) const { read_as(*this, first, out); }

void Tensor::read(int64_t first, std::span<float> out) const { read_as(*this, first, out); }

}  // namespace takt
