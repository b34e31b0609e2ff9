#pragma once

#include <span>

#include "isa/type.h"
#include "machine/state.h"

// The arithmetic that mma and wgmma share: one warp's 16 rows of D += A x B, in fp32.
//
// Lane l of accumulator register 4j + 2h + e holds row 8h + l / 4 and column 8j + 2 (l % 4) + e.
// The operands are laid out so that the products are made in that order, with no shuffling of D.
namespace takt::emulator {

constexpr int kTileRows = 16;
constexpr int kTileDepth = 16;
constexpr int kPanelColumns = 8;

// [row][k], in the bits of a 16-bit type.
using RawRow = std::array<uint16_t, kTileDepth>;

// A as [k][row][4 copies].
struct alignas(32) RowTile {
  std::array<std::array<float, size_t{kTileRows} * 4>, kTileDepth> values;
};

// Eight columns of B as [k][e][l % 4].
struct alignas(32) Panel {
  std::array<std::array<float, kPanelColumns>, kTileDepth> values;
};

// `rows` holds 16 rows of A, and `columns` 8 columns of B. `type` is f16 or bf16.
void prepare(const RawRow* rows, Type type, RowTile& tile);
void prepare(const RawRow* columns, Type type, Panel& panel);

// A from the registers of a warp: two for a depth of 8, four for 16.
std::array<RawRow, kTileRows> gather_rows(const Warp& warp, std::span<const Register> fragment);

// `accumulators` has four registers for each panel.
void multiply_add(const Warp& warp, const RowTile& a, std::span<const Panel> b,
                  std::span<const Register> accumulators);

}  // namespace takt::emulator
