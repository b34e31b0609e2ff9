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
static_assert(kGroupPanels >= kTileRows && kBandRows % kTileRows == 0);

// A tile that is bound by memory prefetches only this far ahead. The long look ahead is left to the
// processor's own prefetcher, which keeps more requests in flight than instructions can.
constexpr int kNearPrefetchBytes = 256;

// Some rows by one panel, or by a few evenly spaced ones, over some of the inputs.
struct Tile {
  Activations in;
  const Pair* weights;
  int inputs;
  const float* earlier;  // [rows][kPanelWidth] sums over the inputs before these, or null
  Activations out;
  bool apply_gate;
  const char* prefetch;  // moves on by prefetch_step bytes with each turn of the inner loop
  ptrdiff_t prefetch_step;
  ptrdiff_t weights_spacing;  // from one of the tile's panels to the next
  ptrdiff_t out_spacing;
};

HWY_INLINE Floats silu(Floats x) {
  const Floats decay = exp_of_negative(hn::Neg(hn::Abs(x)));
  const Floats numerator = hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, decay), x);
  return hn::Div(numerator, hn::Add(decay, splat(1)));
}

template <int kRows>
HWY_INLINE void add_input(const float* const (&rows)[kRows], const Pair* panel, ptrdiff_t input,
                          Floats (&sums)[kRows][2]) {
  const Pairs weights = load(panel + (input * kLanes));
  const Floats lows = lows_of(weights);
  const Floats highs = highs_of(weights);
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
    const Floats value = splat(rows[row][input]);
    accumulate(value, lows, sums[row][0]);
    accumulate(value, highs, sums[row][1]);
  }
}

// A turn of the inner loop takes a cache line of each panel, unless vectors are very short.
constexpr int kInputsPerTurn = HWY_MIN(kCacheLineBytes / sizeof(Pair) / kLanes, 4);
constexpr int kTurnBytes = sizeof(Pair) * kLanes * kInputsPerTurn;

template <int kRows>
HWY_INLINE void store_sums(const Floats (&sums)[kRows][2], bool apply_gate, Activations out) {
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
    if (apply_gate) {
      store(hn::Mul(silu(sums[row][0]), sums[row][1]), out.row(row));
    } else {
      store(sums[row][0], out.row(row));
      store(sums[row][1], out.row(row) + kLanes);
    }
  }
}

template <int kRows, int kPanels>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  const float* rows[kRows];
  Floats sums[kPanels][kRows][2];
  TAKT_UNROLL for (ptrdiff_t row = 0; row < kRows; ++row) {
    rows[row] = tile.in.row(row);
    asm("" : "+r"(rows[row]));  // keeps it in a register, rather than derived anew for each input
    TAKT_UNROLL for (auto& panel : sums) panel[row][0] = panel[row][1] = splat(0);
    if (kPanels == 1 && tile.earlier != nullptr) {
      sums[0][row][0] = load(tile.earlier + (row * kPanelWidth));
      sums[0][row][1] = load(tile.earlier + (row * kPanelWidth) + kLanes);
    }
  }
  const char* prefetch = tile.prefetch;
  ptrdiff_t input = 0;
  for (; input + kInputsPerTurn <= tile.inputs; input += kInputsPerTurn) {
    TAKT_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
      const Pair* weights = tile.weights + (panel * tile.weights_spacing);
      hwy::Prefetch(prefetch + (panel * tile.weights_spacing * sizeof(Pair)));
      TAKT_UNROLL for (int i = 0; i < kInputsPerTurn; ++i) {
        add_input(rows, weights, input + i, sums[panel]);
      }
    }
    prefetch += tile.prefetch_step;
  }
  for (; input < tile.inputs; ++input) {
    TAKT_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
      add_input(rows, tile.weights + (panel * tile.weights_spacing), input, sums[panel]);
    }
  }
  TAKT_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
    const Activations out = {tile.out.data + (panel * tile.out_spacing), tile.out.stride};
    store_sums(sums[panel], tile.apply_gate, out);
  }
}

// With few rows, the registers to spare hold more panels. One core reads several distant streams
// of memory about half as fast again as it reads one.
constexpr int wide_tile_panels(int rows) { return HWY_MAX(kTileRows / rows, 1); }

template <bool kWide, int kRows = kTileRows>
HWY_INLINE void multiply_rows(int rows, const Tile& tile) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_rows<kWide, kRows - 1>(rows, tile);
  }
  multiply_tile<kRows, kWide ? wide_tile_panels(kRows) : 1>(tile);
}

// A band of rows by one panel. `tile` describes the band's first tile.
void multiply_band(int rows, Tile tile, const Pair* next_weights) {
  const int tiles = divide_up(rows, kTileRows);
  // The tiles share out the fetching of the next weights, so that memory is busy all the while.
  tile.prefetch_step = divide_up(kTurnBytes, tiles);
  tile.prefetch = tiles == 1 ? reinterpret_cast<const char*>(tile.weights) + kNearPrefetchBytes
                             : reinterpret_cast<const char*>(next_weights);
  for (int left = tiles; left > 0; --left) {
    const int tile_rows = divide_up(rows, left);  // 16 rows are 6 + 5 + 5: no tile lacks chains
    multiply_rows<false>(tile_rows, tile);
    rows -= tile_rows;
    tile.in.data = tile.in.row(tile_rows);
    tile.out.data = tile.out.row(tile_rows);
    if (tile.earlier != nullptr) tile.earlier += ptrdiff_t{tile_rows} * kPanelWidth;
    tile.prefetch += tile.prefetch_step * (tile.inputs / kInputsPerTurn);
  }
}

ptrdiff_t panel_outputs(const Matmul& product) { return product.gated ? kLanes : kPanelWidth; }

const Pair* weights_at(const Matmul& product, ptrdiff_t panel, int input) {
  return product.weights + (((panel * product.inputs) + input) * kLanes);
}

// A band of rows by up to kGroupPanels panels.
void multiply_group(const Matmul& product, int row, int rows, int panel_begin, int panel_end) {
  alignas(kCacheLineBytes) float sums[kGroupPanels][kBandRows * kPanelWidth];
  const int slice = divide_up(product.inputs, divide_up(product.inputs, kSliceFloats / rows));
  const ptrdiff_t out_width = panel_outputs(product);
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

// With `panels` panels to a tile, wide piece i is panels i, i + spacing, i + 2 * spacing and so on:
// a run of pieces reads that many long streams. Panels that are left over are a piece each.
void multiply_wide(const Matmul& product, int piece, int piece_end) {
  const int panels = wide_tile_panels(product.rows);
  const int spacing = product.panels / panels;
  for (; piece < std::min(piece_end, spacing); ++piece) {
    const Pair* weights = weights_at(product, piece, 0);
    const Tile tile = {
        .in = product.in,
        .weights = weights,
        .inputs = product.inputs,
        .out = {product.out.data + (piece * panel_outputs(product)), product.out.stride},
        .apply_gate = product.gated,
        .prefetch = reinterpret_cast<const char*>(weights) + kNearPrefetchBytes,
        .prefetch_step = kTurnBytes,
        .weights_spacing = ptrdiff_t{spacing} * product.inputs * kLanes,
        .out_spacing = spacing * panel_outputs(product)};
    multiply_rows<true>(product.rows, tile);
  }
  const int skipped = spacing * (panels - 1);
  if (piece < piece_end)
    multiply_group(product, 0, product.rows, piece + skipped, piece_end + skipped);
}

int count_pieces(const Matmul& product) {
  if (product.rows == 0) return 0;
  const int panels = wide_tile_panels(product.rows);
  if (panels > 1) return (product.panels / panels) + (product.panels % panels);
  return divide_up(product.rows, band_rows(product.rows)) * product.panels;
}

void multiply_pieces(const Matmul& product, int piece, int piece_end) {
  if (wide_tile_panels(product.rows) > 1) {
    multiply_wide(product, piece, piece_end);
    return;
  }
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
