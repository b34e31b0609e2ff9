#pragma once

#include <array>

#include "kernels/cpu/matmul.h"

// The innermost part of a matrix product, whose sums stay in registers.
namespace takt::cpu {

inline constexpr int kMaxTileRows = 32;
inline constexpr int kMaxTilePanels = 8;
inline constexpr int kMaxBandRows = 192;

// Processors with AMX look ahead within each page on their own, and read half as fast again from
// eight pages at once. So a prefetch that walks through a group of pages is sent to each in turn.
inline constexpr uintptr_t kPageBytes = 4096;
inline constexpr uintptr_t kGroupPages = 8;
inline constexpr int kPageGroupBytes = kGroupPages * kPageBytes;

[[gnu::always_inline]] inline void prefetch_across_pages(const char* at) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(at) % kPageGroupBytes;
  const uintptr_t turn = offset / kCacheLineBytes;
  const uintptr_t line = (turn % kGroupPages * kPageBytes) + (turn / kGroupPages * kCacheLineBytes);
  __builtin_prefetch(at - offset + line, 0, 2);  // into the L2 cache
}

// Some rows by one panel, or by a few evenly spaced ones, over some of the units.
struct Tile {
  Activations in;
  const Pair* weights;
  int rows;
  int units;
  const float* earlier;  // [rows][2 * lanes] sums over the units before these, or null
  Activations out;
  bool apply_gate;
  const char* prefetch;  // moves on by prefetch_step bytes for each cache line of weights
  ptrdiff_t prefetch_step;
  ptrdiff_t weights_spacing;  // from one of the tile's panels to the next
  ptrdiff_t out_spacing;
};

struct TileKernels {
  using Kernel = void (*)(const Tile& tile);

  int lanes;
  int max_rows;
  int max_panels;
  int band_rows;  // that reuse each panel from the L1 or L2 cache: whole tiles
  // A band's inputs are read again for each panel, so they are taken a slice at a time.
  int slice_words;
  int line_bytes;  // of weights for each prefetch: about a cache line
  // By the number of panels: how far ahead to look in each when bound by memory.
  std::array<int, kMaxTilePanels + 1> prefetch_bytes;
  // [rows][panels], for rows * panels up to max_rows.
  std::array<std::array<Kernel, kMaxTilePanels + 1>, kMaxTileRows + 1> multiply;
};

// For the current target, which must have the arithmetic. `across_pages` is a hint.
const TileKernels& tile_kernels(Arithmetic arithmetic, bool across_pages);

// What tile_kernels() gives for the matrix instructions, or null.
const TileKernels* amx_tile_kernels();

}  // namespace takt::cpu
