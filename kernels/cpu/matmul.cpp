// Cuts a product into tiles, in an order that suits the caches.

#include "kernels/cpu/matmul.h"

#include <algorithm>

#include "kernels/cpu/tile.h"

namespace takt::cpu {
namespace {

// The outputs that go through one slice before the next is taken. Their sums wait on the stack.
constexpr int kGroupWidth = 256;
// With more rows, arithmetic hides the reading of the weights however they are fetched.
constexpr int kFewRows = 24;

class Product {
 public:
  explicit Product(const Matmul& product)
      : p_(product),
        kernels_(
            tile_kernels(product.arithmetic, product.across_pages && product.rows <= kFewRows)),
        unit_(unit_of(product.arithmetic)),
        panel_width_(2 * kernels_.lanes),
        panel_outputs_(product.gated ? kernels_.lanes : panel_width_),
        wide_panels_(choose_wide_panels()) {}

  int pieces() const {
    if (p_.rows == 0) return 0;
    if (wide_panels_ > 1) return divide_up(p_.panels, wide_panels_);
    return divide_up(p_.rows, band_rows()) * p_.panels;
  }

  void multiply(int piece, int piece_end) const {
    if (wide_panels_ > 1) {
      multiply_wide(piece, piece_end);
      return;
    }
    const int band = band_rows();
    while (piece < piece_end) {
      const int row = piece / p_.panels * band;
      const int panel = piece % p_.panels;
      const int panels =
          std::min({kGroupWidth / panel_width_, p_.panels - panel, piece_end - piece});
      multiply_group(row, std::min(band, p_.rows - row), panel, panel + panels);
      piece += panels;
    }
  }

 private:
  // Few rows leave registers for more panels. A tile takes as many as still share out evenly.
  int choose_wide_panels() const {
    if (p_.one_stream || p_.rows == 0) return 1;
    const int even = divide_up(p_.panels, p_.threads);
    for (int wide = std::min(kernels_.max_panels, kernels_.max_rows / p_.rows); wide > 1; --wide) {
      const int busiest = divide_up(divide_up(p_.panels, wide), p_.threads) * wide;
      if (busiest <= even + (even / 32)) return wide;
    }
    return 1;
  }

  // Bands are whole tiles, and as even as that allows.
  int band_rows() const {
    return round_up(divide_up(p_.rows, divide_up(p_.rows, kernels_.band_rows)), kernels_.max_rows);
  }

  const Pair* weights_at(ptrdiff_t panel, int unit) const {
    return p_.weights + (((panel * p_.units) + unit) * unit_.vectors * kernels_.lanes);
  }

  const char* just_ahead(const Pair* weights, int panels) const {
    return reinterpret_cast<const char*>(weights) + kernels_.prefetch_bytes[panels];
  }

  // A band of rows by one panel. `tile` describes the band's first tile.
  void multiply_band(int rows, Tile tile, const Pair* next_weights) const {
    const int tiles = divide_up(rows, kernels_.max_rows);
    const ptrdiff_t bytes = (weights_at(0, tile.units) - p_.weights) * ptrdiff_t{sizeof(Pair)};
    // The tiles share out the fetching of the next weights, so that memory is busy all the while.
    tile.prefetch_step = divide_up(kernels_.line_bytes, tiles);
    tile.prefetch =
        tiles == 1 ? just_ahead(tile.weights, 1) : reinterpret_cast<const char*>(next_weights);
    for (int left = tiles; left > 0; --left) {
      tile.rows = divide_up(rows, left);  // 16 rows are 6 + 5 + 5: no tile lacks chains
      kernels_.multiply[tile.rows][1](tile);
      rows -= tile.rows;
      tile.in.data = tile.in.row(tile.rows);
      tile.out.data = tile.out.row(tile.rows);
      if (tile.earlier != nullptr) tile.earlier += ptrdiff_t{tile.rows} * panel_width_;
      tile.prefetch += bytes / tiles;
    }
  }

  // A band of rows by a group of panels.
  void multiply_group(int row, int rows, int panel_begin, int panel_end) const {
    alignas(kCacheLineBytes) float sums[kMaxBandRows * kGroupWidth];
    const int most = kernels_.slice_words / (rows * unit_.words);
    const int slice = divide_up(p_.units, divide_up(p_.units, most));
    for (int unit = 0; unit < p_.units; unit += slice) {
      const bool last = unit + slice >= p_.units;
      for (int panel = panel_begin; panel < panel_end; ++panel) {
        float* waiting = sums + (ptrdiff_t{panel - panel_begin} * rows * panel_width_);
        const Activations out = {p_.out.row(row) + (panel * panel_outputs_), p_.out.stride};
        const Tile tile = {.in = {p_.in.row(row) + (ptrdiff_t{unit} * unit_.words), p_.in.stride},
                           .weights = weights_at(panel, unit),
                           .units = std::min(slice, p_.units - unit),
                           .earlier = unit == 0 ? nullptr : waiting,
                           .out = last ? out : Activations{waiting, panel_width_},
                           .apply_gate = last && p_.gated};
        const Pair* next = weights_at(panel + 1, unit);
        if (panel + 1 == panel_end) {
          next = last ? weights_at(panel_end, 0) : weights_at(panel_begin, unit + slice);
        }
        multiply_band(rows, tile, next);
      }
    }
  }

  // Wide piece i is panels i, i + spacing, i + 2 * spacing and so on: a run of pieces reads that
  // many long streams. The last few pieces may be a panel short.
  void multiply_wide(int piece, int piece_end) const {
    const int spacing = pieces();
    for (; piece < piece_end; ++piece) {
      const int panels = divide_up(p_.panels - piece, spacing);
      const Pair* weights = weights_at(piece, 0);
      kernels_.multiply[p_.rows][panels](
          {.in = p_.in,
           .weights = weights,
           .rows = p_.rows,
           .units = p_.units,
           .out = {p_.out.data + (piece * panel_outputs_), p_.out.stride},
           .apply_gate = p_.gated,
           .prefetch = just_ahead(weights, panels),
           .prefetch_step = kernels_.line_bytes,
           .weights_spacing = weights_at(spacing, 0) - p_.weights,
           .out_spacing = spacing * panel_outputs_});
    }
  }

  const Matmul& p_;
  const TileKernels& kernels_;
  Unit unit_;
  int panel_width_;
  ptrdiff_t panel_outputs_;
  int wide_panels_;
};

}  // namespace

int matmul_pieces(const Matmul& product) { return Product(product).pieces(); }

void matmul(const Matmul& product, int piece_begin, int piece_end) {
  Product(product).multiply(piece_begin, piece_end);
}

}  // namespace takt::cpu
