#include "kernels/cpu/matmul.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanelWidth = 2 * kLanes;

// A band's rows reuse each panel from the L1 or L2 cache. At 96 rows a weight is fetched from
// memory once for 96 multiply-adds, about 1 GB/s a core.
constexpr int kBandRows = 96;
// The band's inputs are read again for each panel, so they are taken a slice at a time that leaves
// half of a 512 KiB L2 cache free.
constexpr int kSliceFloats = 64 * 1024;
// Panels that go through one slice before the next slice is taken. Their sums wait on the stack.
constexpr int kGroupPanels = 256 / kPanelWidth;

// Some rows by one panel, over some of the inputs.
struct Tile {
  Activations in;
  const Pair* weights;
  int inputs;
  const float* earlier;  // [rows][kPanelWidth] sums over the inputs before these, or null
  Activations out;
  bool apply_gate;
  const char* prefetch;  // moves on by prefetch_step bytes with each cache line of weights
  ptrdiff_t prefetch_step;
};

HWY_INLINE Floats silu(Floats x) {
  const Floats decay = exp_of_negative(hn::Neg(hn::Abs(x)));
  const Floats numerator = hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, decay), x);
  return hn::Div(numerator, hn::Add(decay, splat(1)));
}

template <int kRows>
HWY_INLINE void add_input(const Tile& tile, ptrdiff_t input, Floats (&sums)[kRows][2]) {
  const Pairs weights = load(tile.weights + (input * kLanes));
  const Floats lows = lows_of(weights);
  const Floats highs = highs_of(weights);
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
    const Floats value = splat(tile.in.row(row)[input]);
    sums[row][0] = hn::MulAdd(value, lows, sums[row][0]);
    sums[row][1] = hn::MulAdd(value, highs, sums[row][1]);
  }
}

constexpr int kInputsPerLine = kCacheLineBytes / sizeof(Pair) / kLanes;
// Longer unrolling gains nothing and costs code.
constexpr int kInputsPerTurn = HWY_MIN(kInputsPerLine, 4);

template <int kRows>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  Floats sums[kRows][2];
  TAKT_UNROLL for (ptrdiff_t row = 0; row < kRows; ++row) {
    const bool first = tile.earlier == nullptr;
    sums[row][0] = first ? splat(0) : load(tile.earlier + (row * kPanelWidth));
    sums[row][1] = first ? splat(0) : load(tile.earlier + (row * kPanelWidth) + kLanes);
  }
  const char* prefetch = tile.prefetch;
  ptrdiff_t input = 0;
  for (; input + kInputsPerTurn <= tile.inputs; input += kInputsPerTurn) {
    hwy::Prefetch(prefetch);
    prefetch += tile.prefetch_step;
    TAKT_UNROLL for (int i = 0; i < kInputsPerTurn; ++i) add_input(tile, input + i, sums);
  }
  for (; input < tile.inputs; ++input) add_input(tile, input, sums);
  const Activations out = tile.out;
  if (tile.apply_gate) {
    TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
      store(hn::Mul(silu(sums[row][0]), sums[row][1]), out.row(row));
    }
  } else {
    TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
      store(sums[row][0], out.row(row));
      store(sums[row][1], out.row(row) + kLanes);
    }
  }
}

template <int kRows = kTileRows>
HWY_INLINE void multiply_rows(int rows, const Tile& tile) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_rows<kRows - 1>(rows, tile);
  }
  multiply_tile<kRows>(tile);
}

// A band of rows by one panel. `tile` describes the band's first tile.
void multiply_band(int rows, Tile tile, const Pair* next_weights) {
  const int tiles = divide_up(rows, kTileRows);
  // The tiles share out the fetching of the next weights, so memory is busy all the while. A lone
  // tile is bound by memory, and runs a fixed distance behind its fetches.
  constexpr int kTurnBytes = kInputsPerTurn * kLanes * sizeof(Pair);
  tile.prefetch_step = divide_up(kTurnBytes, tiles);
  tile.prefetch = tiles == 1 ? reinterpret_cast<const char*>(tile.weights) + 2048
                             : reinterpret_cast<const char*>(next_weights);
  for (int left = tiles; left > 0; --left) {
    const int tile_rows = divide_up(rows, left);  // 16 rows are 6 + 5 + 5: no tile lacks chains
    multiply_rows(tile_rows, tile);
    rows -= tile_rows;
    tile.in.data = tile.in.row(tile_rows);
    tile.out.data = tile.out.row(tile_rows);
    if (tile.earlier != nullptr) tile.earlier += ptrdiff_t{tile_rows} * kPanelWidth;
    tile.prefetch += tile.prefetch_step * (tile.inputs / kInputsPerTurn);
  }
}

const Pair* weights_at(const Matmul& product, ptrdiff_t panel, int input) {
  return product.weights + (((panel * product.inputs) + input) * kLanes);
}

// A band of rows by up to kGroupPanels panels.
void multiply_group(const Matmul& product, int row, int rows, int panel_begin, int panel_end) {
  alignas(kCacheLineBytes) float sums[kGroupPanels][kBandRows * kPanelWidth];
  const int slice = divide_up(product.inputs, divide_up(product.inputs, kSliceFloats / rows));
  const ptrdiff_t out_width = product.gated ? kLanes : kPanelWidth;
  for (int input = 0; input < product.inputs; input += slice) {
    const bool last = input + slice >= product.inputs;
    for (int panel = panel_begin; panel < panel_end; ++panel) {
      float* waiting = sums[panel - panel_begin];
      const Activations out = {product.out.row(row) + (panel * out_width), product.out.stride};
      const Tile tile = {.in = {product.in.row(row) + input, product.in.stride},
                         .weights = weights_at(product, panel, input),
                         .inputs = std::min(slice, product.inputs - input),
                         .earlier = input == 0 ? nullptr : waiting,
                         .out = last ? out : Activations{waiting, kPanelWidth},
                         .apply_gate = last && product.gated};
      const Pair* next = weights_at(product, panel + 1, input);
      if (panel + 1 == panel_end) {
        next = last ? weights_at(product, panel_end, 0)
                    : weights_at(product, panel_begin, input + slice);
      }
      multiply_band(rows, tile, next);
    }
  }
}

// Bands are whole tiles, and as even as that allows.
int band_rows(int rows) { return round_up(divide_up(rows, divide_up(rows, kBandRows)), kTileRows); }

int count_pieces(const Matmul& product) {
  return product.rows == 0 ? 0 : divide_up(product.rows, band_rows(product.rows)) * product.panels;
}

void multiply_pieces(const Matmul& product, int piece, int piece_end) {
  const int band = band_rows(product.rows);
  while (piece < piece_end) {
    const int row = piece / product.panels * band;
    const int panel = piece % product.panels;
    const int panels = std::min({kGroupPanels, product.panels - panel, piece_end - piece});
    multiply_group(product, row, std::min(band, product.rows - row), panel, panel + panels);
    piece += panels;
  }
}

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(count_pieces);
HWY_EXPORT(multiply_pieces);

int matmul_pieces(const Matmul& product) { return HWY_DYNAMIC_DISPATCH(count_pieces)(product); }

void matmul(const Matmul& product, int piece_begin, int piece_end) {
  HWY_DYNAMIC_DISPATCH(multiply_pieces)(product, piece_begin, piece_end);
}

}  // namespace takt::cpu
#endif
