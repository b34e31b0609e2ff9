// Tiles on Intel's matrix instructions. Their sums round differently from those of vector tiles, so
// even a single row comes here.

#include <algorithm>

#include "kernels/cpu/amx.h"
#include "kernels/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tile_amx.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3
constexpr Unit kUnit = unit_of(Arithmetic::kBf16Amx);
constexpr ptrdiff_t kPanelWidth = ptrdiff_t{2} * kLanes;

// By the tile's rows. Registers 0 and 1 hold the two sides' sums for the upper 16 rows, and 2 and 3
// for the lower ones. 4 and 5 hold those rows' inputs, and 6 and 7 the sides' weights.
constexpr auto kShapes = [] {
  std::array<amx::Shapes, kMaxTileRows + 1> all;
  for (int rows = 1; rows <= kMaxTileRows; ++rows) {
    const int upper = std::min(rows, amx::kRows);
    for (const int index : {0, 1, 4}) all[rows].set_rows(index, upper);
    for (const int index : {2, 3, 5}) all[rows].set_rows(index, rows - upper);
    for (const int index : {6, 7}) all[rows].set_rows(index, amx::kRows);
  }
  return all;
}();

// Keeps the pace that the tile asks for, and fetches no line twice.
class Prefetcher {
 public:
  explicit Prefetcher(const Tile& tile)
      : at_(tile.prefetch), end_(at_), step_(tile.prefetch_step * kUnit.vectors / 2) {}

  HWY_INLINE void fetch_for_one_side() {
    for (end_ += step_; at_ < end_; at_ += kCacheLineBytes) prefetch_across_pages(at_);
  }

 private:
  const char* at_;
  const char* end_;
  ptrdiff_t step_;
};

// `kFirst` is 0 for the upper rows and 2 for the lower.
template <int kFirst>
HWY_INLINE void start_sums(const float* earlier) {
  if (earlier == nullptr) {
    amx::zero<kFirst>();
    amx::zero<kFirst + 1>();
    return;
  }
  earlier += kPanelWidth * amx::kRows * kFirst / 2;
  amx::load<kFirst>(earlier, kPanelWidth);
  amx::load<kFirst + 1>(earlier + kLanes, kPanelWidth);
}

template <int kFirst>
HWY_INLINE void store_sums(Activations out) {
  float* to = out.row(amx::kRows * kFirst / 2);
  amx::store<kFirst>(to, out.stride);
  amx::store<kFirst + 1>(to + kLanes, out.stride);
}

template <bool kHasLower>
void multiply_tile(const Tile& tile) {
  amx::configure(kShapes[tile.rows]);
  start_sums<0>(tile.earlier);
  if (kHasLower) start_sums<2>(tile.earlier);
  Prefetcher prefetcher(tile);
  const ptrdiff_t stride = tile.in.stride;
  const float* in = tile.in.data;
  const Pair* weights = tile.weights;
  for (int left = tile.units; left > 0; --left) {
    amx::load<6>(weights, kPanelWidth);
    amx::stream<4>(in, stride);
    amx::add_pairs<0, 4, 6>();
    prefetcher.fetch_for_one_side();
    amx::load<7>(weights + kLanes, kPanelWidth);
    amx::add_pairs<1, 4, 7>();
    if (kHasLower) {
      amx::stream<5>(in + (amx::kRows * stride), stride);
      amx::add_pairs<2, 5, 6>();
      amx::add_pairs<3, 5, 7>();
    }
    prefetcher.fetch_for_one_side();
    in += kUnit.words;
    weights += ptrdiff_t{kUnit.vectors} * kLanes;
  }
  alignas(kCacheLineBytes) float sums[kMaxTileRows][kPanelWidth];
  const Activations out = tile.apply_gate ? Activations{sums[0], kPanelWidth} : tile.out;
  store_sums<0>(out);
  if (kHasLower) store_sums<2>(out);
  for (int row = 0; tile.apply_gate && row < tile.rows; ++row) {
    store(hn::Mul(silu(load(sums[row])), load(sums[row] + kLanes)), tile.out.row(row));
  }
}

// The arithmetic is eight times as fast as the vector tiles', so bands are taller. These processors
// have 2 MiB of L2 cache.
constexpr TileKernels kKernels = [] {
  TileKernels kernels = {.lanes = kLanes,
                         .max_rows = kMaxTileRows,
                         .max_panels = 1,
                         .band_rows = kMaxBandRows,
                         .slice_words = 192 * 1024,
                         .line_bytes = kCacheLineBytes,
                         .prefetch_bytes = {0, kPageGroupBytes}};
  for (int rows = 1; rows <= kMaxTileRows; ++rows) {
    kernels.multiply[rows][1] = rows > amx::kRows ? multiply_tile<true> : multiply_tile<false>;
  }
  return kernels;
}();

const TileKernels* find_amx_kernels() { return &kKernels; }
#else
const TileKernels* find_amx_kernels() { return nullptr; }
#endif

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(find_amx_kernels);

const TileKernels* amx_tile_kernels() { return HWY_DYNAMIC_DISPATCH(find_amx_kernels)(); }

}  // namespace takt::cpu
#endif
