#include "isa/tensor_core.h"

#include "isa/float_formats.h"

namespace takt::emulator {
namespace {

using Vector = float __attribute__((vector_size(32)));
using Quad = float __attribute__((vector_size(16)));
constexpr size_t kVectorLanes = 8;
constexpr size_t kRegisterVectors = kWarpSize / kVectorLanes;

// Calls visit(index, k, value) for `count` rows.
template <class F>
[[gnu::always_inline]] inline void for_each_value(const RawRow* rows, int count, Type type,
                                                  F visit) {
  const auto loop = [&](auto decode) {
    for (int index = 0; index < count; ++index) {
#pragma GCC unroll 16
      for (int k = 0; k < kTileDepth; ++k) visit(index, k, decode(rows[index][k]));
    }
  };
  if (type.kind == Type::Kind::kBrainFloat) {
    loop([](uint16_t bits) { return from_bf16(bits); });
  } else {
    loop([&](uint16_t bits) { return static_cast<float>(decode_float(bits, type)); });
  }
}

// Two registers of four vectors make the eight independent chains that two FMA ports need.
TAKT_MULTIVERSION void multiply_panel(const RowTile& a, const Panel& b, size_t half, float* even,
                                      float* odd) {
  std::array<Vector, kRegisterVectors> even_sums;
  std::array<Vector, kRegisterVectors> odd_sums;
#pragma GCC unroll 4
  for (size_t v = 0; v < kRegisterVectors; ++v) {
    even_sums[v] = reinterpret_cast<const Vector*>(even)[v];
    odd_sums[v] = reinterpret_cast<const Vector*>(odd)[v];
  }
#pragma GCC unroll 16
  for (int k = 0; k < kTileDepth; ++k) {
    const Vector columns = *reinterpret_cast<const Vector*>(b.values[k].data());
    const Vector even_columns = __builtin_shufflevector(columns, columns, 0, 1, 2, 3, 0, 1, 2, 3);
    const Vector odd_columns = __builtin_shufflevector(columns, columns, 4, 5, 6, 7, 4, 5, 6, 7);
    const auto* rows = reinterpret_cast<const Vector*>(&a.values[k][half * kWarpSize]);
#pragma GCC unroll 4
    for (size_t v = 0; v < kRegisterVectors; ++v) {
      even_sums[v] += rows[v] * even_columns;
      odd_sums[v] += rows[v] * odd_columns;
    }
  }
#pragma GCC unroll 4
  for (size_t v = 0; v < kRegisterVectors; ++v) {
    reinterpret_cast<Vector*>(even)[v] = even_sums[v];
    reinterpret_cast<Vector*>(odd)[v] = odd_sums[v];
  }
}

}  // namespace

void prepare(const RawRow* rows, Type type, RowTile& tile) {
  for_each_value(rows, kTileRows, type, [&](size_t row, int k, float value) {
    *reinterpret_cast<Quad*>(&tile.values[k][row * 4]) = Quad{value, value, value, value};
  });
}

void prepare(const RawRow* columns, Type type, Panel& panel) {
  for_each_value(columns, kPanelColumns, type, [&](int column, int k, float value) {
    panel.values[k][(column % 2 * 4) + (column / 2)] = value;
  });
}

// Lane l of register 2c + h holds row 8h + l / 4 at k = 8c + 2 (l % 4) and the next.
std::array<RawRow, kTileRows> gather_rows(const Warp& warp, std::span<const Register> fragment) {
  std::array<RawRow, kTileRows> rows{};
  for (size_t i = 0; i < fragment.size(); ++i) {
    for (size_t row = 0; row < 8; ++row) {
      std::memcpy(&rows[(i % 2 * 8) + row][i / 2 * 8], &warp.values<uint32_t>(fragment[i])[row * 4],
                  8 * sizeof(uint16_t));
    }
  }
  return rows;
}

void multiply_add(const Warp& warp, const RowTile& a, std::span<const Panel> b,
                  std::span<const Register> accumulators) {
  for (size_t i = 0; i < accumulators.size(); i += 2) {
    multiply_panel(a, b[i / 4], i / 2 % 2, warp.values<float>(accumulators[i]).data(),
                   warp.values<float>(accumulators[i + 1]).data());
  }
}

}  // namespace takt::emulator
