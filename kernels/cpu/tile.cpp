#include "kernels/cpu/tile.h"

#include "takt/core/check.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tile.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

constexpr bool kWholeLines = kLanes * sizeof(Pair) == kCacheLineBytes;
constexpr ptrdiff_t kNearPairs = 1024 / sizeof(Pair);

// Each of these adds one unit of a panel to its rows' sums. `at` counts words into the rows. It
// does so in kParts parts, and calls before(part) ahead of each.

struct FloatUnit {
  static constexpr Unit kUnit = unit_of(Arithmetic::kFloat);
  static constexpr int kMaxRows = kTileRows;
  static constexpr int kParts = 1;

  template <int kRows, typename Before>
  static HWY_INLINE void add(const float* const (&rows)[kRows], ptrdiff_t at, const Pair* weights,
                             Floats (&sums)[kRows][2], Before before) {
    before(0);
    // A band's panel waits in the L2 cache, from where Intel's cores do not fetch it in time.
    if constexpr (kWholeLines && 2 * kRows > kMaxRows) hwy::Prefetch(weights + kNearPairs);
    const Pairs both = load(weights);
    const Floats lows = lows_of(both);
    const Floats highs = highs_of(both);
    TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
      const Floats value = splat(rows[row][at]);
      accumulate(value, lows, sums[row][0]);
      accumulate(value, highs, sums[row][1]);
    }
  }
};

#if HWY_TARGET == HWY_AVX3
struct Bf16Unit {
  static constexpr Unit kUnit = unit_of(Arithmetic::kBf16Dot);
  static constexpr int kMaxRows = kTileRows;
  static constexpr int kParts = 1;

  template <int kRows, typename Before>
  static HWY_INLINE void add(const float* const (&rows)[kRows], ptrdiff_t at, const Pair* weights,
                             Floats (&sums)[kRows][2], Before before) {
    before(0);
    const Pairs first = load(weights);
    const Pairs second = load(weights + kLanes);
    TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
      const Pairs values = splat_word(rows[row][at]);
      accumulate_pairs(values, first, sums[row][0]);
      accumulate_pairs(values, second, sums[row][1]);
    }
  }
};
#endif

// Adds four inputs to a block's integer sums, two by two as 16-bit numbers.
struct WordQuad {
  static constexpr Unit kUnit = unit_of(Arithmetic::kInt8);

  template <int kRows>
  static HWY_INLINE void add(const float* const (&rows)[kRows], ptrdiff_t at, const Pair* weights,
                             Pairs (&sums)[kRows][2]) {
    const Pairs mask = hn::Set(PairTag(), 0x00ff00ff);
    TAKT_UNROLL for (int half = 0; half < 2; ++half) {
      const Pairs first = hn::And(hn::ShiftRightSame(load(weights), 8 * half), mask);
      const Pairs second = hn::And(hn::ShiftRightSame(load(weights + kLanes), 8 * half), mask);
      TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
        const Pairs values = splat_word(rows[row][at + half]);
        accumulate_words(values, first, sums[row][0]);
        accumulate_words(values, second, sums[row][1]);
      }
    }
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
struct ByteQuad {
  static constexpr Unit kUnit = unit_of(Arithmetic::kInt8Dot);

  template <int kRows>
  static HWY_INLINE void add(const float* const (&rows)[kRows], ptrdiff_t at, const Pair* weights,
                             Pairs (&sums)[kRows][2]) {
    const Pairs first = load(weights);
    const Pairs second = load(weights + kLanes);
    TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
      const Pairs values = splat_word(rows[row][at]);
      accumulate_bytes(first, values, sums[row][0]);
      accumulate_bytes(second, values, sums[row][1]);
    }
  }
};
#endif

template <typename Quad>
struct Int8Unit {
  static constexpr Unit kUnit = Quad::kUnit;
  // A row has integer sums as well. With 16 registers the float ones wait on the stack.
  static constexpr int kMaxRows = kTileRows - 2;
  static constexpr int kParts = kBlockInputs / 4;
  static constexpr int kScale = kUnit.words - 2;

  template <int kRows, typename Before>
  static HWY_INLINE void add(const float* const (&rows)[kRows], ptrdiff_t at, const Pair* weights,
                             Floats (&sums)[kRows][2], Before before) {
    Pairs exact[kRows][2];
    TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
      exact[row][0] = exact[row][1] = splat_word(rows[row][at + kScale + 1]);
    }
    TAKT_UNROLL for (ptrdiff_t quad = 0; quad < kParts; ++quad) {
      before(static_cast<int>(quad));
      Quad::add(rows, at + (quad * kScale / kParts), weights + ((1 + (2 * quad)) * kLanes), exact);
    }
    const Floats scales[2] = {lows_of(load(weights)), highs_of(load(weights))};
    TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
      const Floats scale = splat(rows[row][at + kScale]);
      TAKT_UNROLL for (int side = 0; side < 2; ++side) {
        const Floats sum = hn::ConvertTo(FloatTag(), hn::BitCast(IntTag(), exact[row][side]));
        accumulate(hn::Mul(scale, scales[side]), sum, sums[row][side]);
      }
    }
  }
};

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

// A turn of the inner loop takes at least two vectors and a cache line of each panel, unless
// vectors are very short.
template <typename Format>
struct Turn {
  static constexpr int kUnitPairs = Format::kUnit.vectors * kLanes;
  static constexpr int kUnitBytes = kUnitPairs * sizeof(Pair);
  static constexpr int kLeastBytes = kWholeLines ? 2 * kCacheLineBytes : kCacheLineBytes;
  static constexpr int kUnits = HWY_MIN(divide_up(kLeastBytes, kUnitBytes), 4);
  static constexpr int kLines = divide_up(kUnits * kUnitBytes, kCacheLineBytes);
};

// Spreads a turn's prefetches evenly over its parts, a line of each panel at a time. A burst would
// fill the processor's queue of misses, and stall the arithmetic behind it.
template <typename Format, int kPanels, bool kAcrossPages>
struct Prefetcher {
  using T = Turn<Format>;

  const char*& at;
  const Tile& tile;
  int first_part;  // of this unit and panel, within the turn

  static constexpr int lines_before(int part) {
    return divide_up(part * T::kLines, kPanels * T::kUnits * Format::kParts);
  }

  HWY_INLINE void operator()(int part) const {
    const int lines = lines_before(first_part + part + 1) - lines_before(first_part + part);
    TAKT_UNROLL for (int line = 0; line < lines; ++line, at += tile.prefetch_step) {
      if constexpr (kAcrossPages) {
        prefetch_across_pages(at + kPageGroupBytes);
      } else {
        TAKT_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
          hwy::Prefetch(at + (panel * tile.weights_spacing * sizeof(Pair)));
        }
      }
    }
  }
};

template <typename Format, int kRows, int kPanels, bool kAcrossPages>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  using T = Turn<Format>;
  const float* rows[kRows];
  Floats sums[kPanels][kRows][2];
  TAKT_UNROLL for (ptrdiff_t row = 0; row < kRows; ++row) {
    rows[row] = tile.in.row(row);
    asm("" : "+r"(rows[row]));  // keeps it in a register, rather than derived anew for each unit
    TAKT_UNROLL for (auto& panel : sums) panel[row][0] = panel[row][1] = splat(0);
    if (kPanels == 1 && tile.earlier != nullptr) {
      sums[0][row][0] = load(tile.earlier + (row * 2 * kLanes));
      sums[0][row][1] = load(tile.earlier + (row * 2 * kLanes) + kLanes);
    }
  }
  const char* prefetch = tile.prefetch;
  ptrdiff_t unit = 0;
  for (; unit + T::kUnits <= tile.units; unit += T::kUnits) {
    TAKT_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
      const Pair* weights = tile.weights + (panel * tile.weights_spacing);
      TAKT_UNROLL for (int i = 0; i < T::kUnits; ++i) {
        const int first_part = ((panel * T::kUnits) + i) * Format::kParts;
        Format::add(rows, (unit + i) * Format::kUnit.words, weights + ((unit + i) * T::kUnitPairs),
                    sums[panel],
                    Prefetcher<Format, kPanels, kAcrossPages>{prefetch, tile, first_part});
      }
    }
  }
  for (; T::kUnits > 1 && unit < tile.units; ++unit) {
    TAKT_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
      Format::add(rows, unit * Format::kUnit.words,
                  tile.weights + (panel * tile.weights_spacing) + (unit * T::kUnitPairs),
                  sums[panel], [](int /*part*/) {});
    }
  }
  TAKT_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
    const Activations out = {tile.out.data + (panel * tile.out_spacing), tile.out.stride};
    store_sums(sums[panel], tile.apply_gate, out);
  }
}

// With vectors of a whole cache line, four streams read fastest and share a long look ahead. With
// shorter ones, more panels give the chains that hide latency, and the processor looks ahead.
constexpr int kMaxPanels = kWholeLines ? 4 : kTileRows;

constexpr int prefetch_bytes(int panels) {
  if (!kWholeLines) return 256;
  return panels == 1 ? 8192 : 4096 / panels;
}

template <typename Format, bool kAcrossPages, int kRows = 1, int kPanels = 1>
constexpr void list_shapes(TileKernels& kernels) {
  kernels.multiply[kRows][kPanels] =
      multiply_tile<Format, kRows, kPanels, (kAcrossPages && kPanels == 1)>;
  kernels.prefetch_bytes[kPanels] = prefetch_bytes(kPanels);
  if constexpr (kPanels < kMaxPanels && kRows * (kPanels + 1) <= Format::kMaxRows) {
    list_shapes<Format, kAcrossPages, kRows, kPanels + 1>(kernels);
  } else if constexpr (kRows < Format::kMaxRows) {
    list_shapes<Format, kAcrossPages, kRows + 1>(kernels);
  }
}

// A weight is fetched from memory once for this many multiply-adds, which is a few GB/s a core.
// Tiles of 4, 6 and 8 rows all divide it.
constexpr int kBandRows = 96;
static_assert(kBandRows <= kMaxBandRows);
// Leaves half of a 512 KiB L2 cache free.
constexpr int kSliceWords = 64 * 1024;

template <typename Format, bool kAcrossPages>
constexpr TileKernels kernels_for() {
  using T = Turn<Format>;
  TileKernels kernels = {.lanes = kLanes,
                         .max_rows = Format::kMaxRows,
                         .max_panels = kMaxPanels,
                         .band_rows = kBandRows,
                         .slice_words = kSliceWords,
                         .line_bytes = divide_up(T::kUnits * T::kUnitBytes, T::kLines)};
  list_shapes<Format, kAcrossPages>(kernels);
  return kernels;
}

template <typename Format, bool kAcrossPages = false>
constexpr TileKernels kKernels = kernels_for<Format, kAcrossPages>();

const TileKernels* find_kernels(Arithmetic arithmetic, [[maybe_unused]] bool across_pages) {
  if (arithmetic == Arithmetic::kFloat) return &kKernels<FloatUnit>;
  if (arithmetic == Arithmetic::kInt8) return &kKernels<Int8Unit<WordQuad>>;
#if HWY_TARGET == HWY_AVX3
  if (arithmetic == Arithmetic::kBf16Dot) return &kKernels<Bf16Unit>;
  if (arithmetic == Arithmetic::kInt8Dot && across_pages)
    return &kKernels<Int8Unit<ByteQuad>, true>;
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (arithmetic == Arithmetic::kInt8Dot) return &kKernels<Int8Unit<ByteQuad>>;
#endif
  return arithmetic == Arithmetic::kBf16Amx ? amx_tile_kernels() : nullptr;
}

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(find_kernels);

const TileKernels& tile_kernels(Arithmetic arithmetic, bool across_pages) {
  const TileKernels* kernels = HWY_DYNAMIC_DISPATCH(find_kernels)(arithmetic, across_pages);
  TAKT_CHECK(kernels != nullptr);
  return *kernels;
}

}  // namespace takt::cpu
#endif
