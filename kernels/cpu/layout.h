#pragma once

#include <cstddef>
#include <cstdint>

#include "takt/core/bf16.h"

// The memory layouts that the CPU kernels share.
namespace takt::cpu {

constexpr int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int round_up(int value, int multiple) { return divide_up(value, multiple) * multiple; }

inline constexpr int kCacheLineBytes = 64;
// Floats in the widest vector, AVX-512's.
inline constexpr int kMaxLanes = 16;

// Two bf16 values in a word. A shift widens the low one to float32 and a mask the high one, so one
// load gives two vectors and no value crosses lanes.
using Pair = uint32_t;

constexpr Pair make_pair(Bf16 low, Bf16 high) { return low.bits | (Pair{high.bits} << 16); }
constexpr float low_of(Pair pair) { return to_float({static_cast<uint16_t>(pair)}); }
constexpr float high_of(Pair pair) { return to_float({static_cast<uint16_t>(pair >> 16)}); }

// Floats from one row of activations to the next. Rows are padded to whole weight panels, so that
// kernels store whole vectors, and kept off multiples of 1 KiB, where a tile's rows would compete
// for a few sets of the L1 cache.
constexpr int row_stride(int width) {
  const int padded = round_up(width, 2 * kMaxLanes);
  return padded % 256 == 0 ? padded + (2 * kMaxLanes) : padded;
}

// Rows of activations. The padding after a row's values may hold anything.
struct Activations {
  float* data;
  ptrdiff_t stride;

  float* row(ptrdiff_t index) const { return data + (index * stride); }
};

inline constexpr int kMaxHeadSize = 256;
inline constexpr int kTileSlots = 16;

// One KV head of one layer, as one sequence sees it. It is a run of tiles in each block, and a tile
// holds 16 slots:
//   keys    [head_size / 2][16]   so that a vector spans positions
//   values  [16][head_size / 2]   so that a vector spans elements
// Pair i of a key or value is its elements i and i + head_size / 2.
struct CacheView {
  Pair* data;              // the head's first tile in block 0
  ptrdiff_t block_stride;  // in pairs
  const int32_t* blocks;   // the sequence's block table
  int block_shift;         // log2 of the slots in a block
  int head_size;

  // The tile that holds `position`.
  Pair* tile(int position) const {
    const int slot = position & ((1 << block_shift) - 1) & -kTileSlots;
    return data + (blocks[position >> block_shift] * block_stride) + (ptrdiff_t{slot} * head_size);
  }
  // From the start of a tile to its values.
  ptrdiff_t values_offset() const { return ptrdiff_t{kTileSlots} * head_size / 2; }
};

// Attention loads whole vectors of values and drops the spare lanes, so the cache must be followed
// by this much readable memory.
inline constexpr int kCacheSlackBytes = kMaxLanes * sizeof(Pair);

}  // namespace takt::cpu
