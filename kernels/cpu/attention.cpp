#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSpanTiles = kSpanPositions / kTileSlots;
// Blocks are scattered, so the processor cannot guess what comes next and is told this far ahead.
constexpr int kTilesAhead = 2;
constexpr int kTilesWhileMixing = 4;  // see WholeTiles
constexpr int kLinePairs = kCacheLineBytes / sizeof(Pair);

// A tile of queries at work on one span.
struct Work {
  alignas(kCacheLineBytes) float queries[kTileRows][kMaxHeadSize];
  alignas(kCacheLineBytes) float scores[kTileRows][kSpanPositions];  // and then their weights
  // Past the last tile in use these repeat it, so that running ahead stays inside the block table.
  const Pair* tiles[kSpanTiles + kTilesAhead + kTilesWhileMixing];
  // The keys of the tiles in use, then their values, and then the next span's first keys.
  const Pair* halves[(2 * kSpanTiles) + kTilesAhead];
  int tiles_in_use;        // an even number
  int visible[kTileRows];  // how many of the span's slots a query sees: ascending, at least 1
  int half;                // of the head size
  float scale;
  ptrdiff_t values_offset;
};

// The two ways to prefetch. Scoring calls for_keys() for each pair of a few tiles. Mixing calls
// for_tile() for each tile, and for_values() for each vector that it loads.

// Scoring fetches whole tiles, values and all, which suits processors that read fastest in order.
// Mixing finds its values in the cache, and keeps memory busy with more tiles of the next span.
struct WholeTiles {
  static HWY_INLINE void for_keys(const Work& work, int tile, ptrdiff_t at) {
    hwy::Prefetch(work.tiles[tile] + (2 * at));
    hwy::Prefetch(work.tiles[tile] + (2 * at) + kLinePairs);
  }

  static HWY_INLINE void for_tile(const Work& work, ptrdiff_t tile, ptrdiff_t pair) {
    // Each vector of pairs takes its part of those tiles, which have 2 * half lines.
    constexpr int kLines = 2 * kLanes * kTilesWhileMixing / kSpanTiles;
    constexpr int kTurns = kSpanTiles / kTilesWhileMixing;
    const Pair* ahead = work.tiles[kSpanTiles + kTilesAhead + (tile / kTurns)] +
                        (((2 * pair) + (tile % kTurns * kLines)) * kLinePairs);
    for (ptrdiff_t line = 0; line < kLines; ++line) hwy::Prefetch(ahead + (line * kLinePairs));
  }

  static HWY_INLINE void for_values(const Work& /*work*/, ptrdiff_t /*tile*/, ptrdiff_t /*at*/) {}
};

// Each load fetches the same line of a later tile. Intel's cores keep few misses in flight, so they
// gain most from an even pace.
struct LineForLine {
  static HWY_INLINE void for_keys(const Work& work, int tile, ptrdiff_t at) {
    hwy::Prefetch(work.halves[tile] + at);
  }

  static HWY_INLINE void for_tile(const Work& /*work*/, ptrdiff_t /*tile*/, ptrdiff_t /*pair*/) {}

  static HWY_INLINE void for_values(const Work& work, ptrdiff_t tile, ptrdiff_t at) {
    hwy::Prefetch(work.halves[work.tiles_in_use + tile + kTilesAhead] + at);
  }
};

// The two ways to multiply. A row of queries or of weights is first put in the form that they take.

struct InFloats {
  using Fetch = std::conditional_t<kLanes == kLinePairs, LineForLine, WholeTiles>;
  static constexpr int kSlots = 1;  // that add_values() takes at a time

  static HWY_INLINE void take_query(const float* head, ptrdiff_t half, float* query) {
    std::copy_n(head, 2 * half, query);
  }

  static HWY_INLINE void take_weights(float* /*weights*/, int /*visible*/) {}

  template <int kRows>
  static HWY_INLINE void add_keys(const Work& work, ptrdiff_t pair, Pairs first, Pairs second,
                                  Floats (&sums)[kRows][2]) {
    add(work.queries, pair, lows_of(first), lows_of(second), sums);
    add(work.queries, pair + work.half, highs_of(first), highs_of(second), sums);
  }

  template <int kRows>
  static HWY_INLINE void add_values(const float (*weights)[kSpanPositions], ptrdiff_t slot,
                                    Pairs values, Pairs /*next*/, Floats (&sums)[kRows][2]) {
    add(weights, slot, lows_of(values), highs_of(values), sums);
  }

  template <int kRows, typename Row>
  static HWY_INLINE void add(const Row* rows, ptrdiff_t at, Floats first, Floats second,
                             Floats (&sums)[kRows][2]) {
    TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
      const Floats factor = splat(rows[row][at]);
      accumulate(factor, first, sums[row][0]);
      accumulate(factor, second, sums[row][1]);
    }
  }
};

#if HWY_TARGET == HWY_AVX3
struct InPairs {
  using Fetch = WholeTiles;
  static constexpr int kSlots = 2;

  static HWY_INLINE void take_query(const float* head, ptrdiff_t half, float* query) {
    for (ptrdiff_t i = 0; i < half; i += kLanes) {
      const auto shown = hn::FirstN(FloatTag(), static_cast<size_t>(half - i));
      const Pairs lows = hn::ShiftRight<16>(hn::BitCast(PairTag(), load(head + i)));
      store(hn::Or(hn::BitCast(FloatTag(), lows),
                   Floats{_mm512_maskz_loadu_ps(shown.raw, head + half + i)}),
            query + i);
    }
  }

  // The weights of hidden slots are 0 up to a whole vector, and no later one is used.
  static HWY_INLINE void take_weights(float* weights, int visible) {
    for (ptrdiff_t slot = 0; slot < visible; slot += ptrdiff_t{2} * kLanes) {
      const Pairs pairs = round_in_order(load(weights + slot), load(weights + slot + kLanes));
      store(hn::BitCast(FloatTag(), pairs), weights + (slot / 2));
    }
  }

  template <int kRows>
  static HWY_INLINE void add_keys(const Work& work, ptrdiff_t pair, Pairs first, Pairs second,
                                  Floats (&sums)[kRows][2]) {
    add(work.queries, pair, first, second, sums);
  }

  template <int kRows>
  static HWY_INLINE void add_values(const float (*weights)[kSpanPositions], ptrdiff_t slot,
                                    Pairs values, Pairs next, Floats (&sums)[kRows][2]) {
    constexpr __mmask32 kHighHalves = 0xaaaaaaaa;
    const Pairs lows = {
        _mm512_mask_blend_epi16(kHighHalves, values.raw, hn::ShiftLeft<16>(next).raw)};
    const Pairs highs = {
        _mm512_mask_blend_epi16(kHighHalves, hn::ShiftRight<16>(values).raw, next.raw)};
    add(weights, slot >> 1, lows, highs, sums);
  }

  template <int kRows, typename Row>
  static HWY_INLINE void add(const Row* rows, ptrdiff_t at, Pairs first, Pairs second,
                             Floats (&sums)[kRows][2]) {
    TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
      const Pairs factors = splat_word(rows[row][at]);
      accumulate_pairs(factors, first, sums[row][0]);
      accumulate_pairs(factors, second, sums[row][1]);
    }
  }
};
#endif

const Pair* keys_at(const Work& work, int slot) {
  return work.tiles[slot / kTileSlots] + (slot % kTileSlots);
}

// Scores two vectors of slots. A slot has a lane to itself, so an unwritten one spoils only its own
// score, which weigh() ignores.
template <typename Way, int kRows>
HWY_INLINE void score(Work& work, int slot) {
  constexpr int kTiles = divide_up(2 * kLanes, kTileSlots);
  const Pair* first = keys_at(work, slot);
  const Pair* second = keys_at(work, slot + kLanes);
  const int ahead = (slot / kTileSlots) + kTilesAhead;
  Floats sums[kRows][2];
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) sums[row][0] = sums[row][1] = splat(0);
  for (ptrdiff_t pair = 0; pair < work.half; ++pair) {
    const ptrdiff_t at = pair * kTileSlots;
    TAKT_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
      Way::Fetch::for_keys(work, ahead + tile, at);
    }
    Way::add_keys(work, pair, load(first + at), load(second + at), sums);
  }
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
    store(hn::Mul(sums[row][0], splat(work.scale)), work.scores[row] + slot);
    store(hn::Mul(sums[row][1], splat(work.scale)), work.scores[row] + slot + kLanes);
  }
}

// Turns the visible scores into exp(score - largest).
void weigh(float* scores, int visible, AttentionPart& part) {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  const int padded = round_up(visible, kLanes);
  float* last = scores + padded - kLanes;
  const auto shown = hn::FirstN(FloatTag(), static_cast<size_t>(visible + kLanes - padded));
  Floats largest = hn::IfThenElse(shown, load(last), splat(kHidden));
  store(largest, last);
  for (int slot = 0; slot < padded; slot += kLanes) largest = hn::Max(largest, load(scores + slot));
  part.largest = max_of(largest);

  largest = splat(part.largest);
  Floats sum = splat(0);
  for (int slot = 0; slot < padded; slot += kLanes) {
    const Floats weights = exp_of_negative(hn::Sub(load(scores + slot), largest));
    store(weights, scores + slot);
    sum = hn::Add(sum, weights);
  }
  part.sum = sum_of(sum);
}

// Adds the slots from `first_slot` on that only some of the queries see, and stores the sums.
template <typename Way, int kRows>
HWY_INLINE void finish_mix(const Work& work, ptrdiff_t pair, ptrdiff_t first_slot,
                           const Floats (&sums)[kRows][2], AttentionPart* parts) {
  const ptrdiff_t half = work.half;
  const ptrdiff_t offset = work.values_offset + pair;
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
    Floats own[1][2] = {{sums[row][0], sums[row][1]}};
    for (ptrdiff_t slot = first_slot; slot < work.visible[row]; slot += Way::kSlots) {
      const Pair* values = work.tiles[slot / kTileSlots] + offset + (slot % kTileSlots * half);
      const bool has_next = Way::kSlots > 1 && slot + 1 < work.visible[row];
      Way::add_values(work.scores + row, slot, load(values),
                      has_next ? load(values + half) : hn::Zero(PairTag()), own);
    }
    store(own[0][0], parts[row].halves[0] + pair);
    store(own[0][1], parts[row].halves[1] + pair);
  }
}

// Weighs vectors of value pairs. A query never touches a slot that it cannot see, not even with a
// weight of 0, because the slot may hold NaN.
template <typename Way, int kRows, int kVectors>
HWY_INLINE void mix(const Work& work, ptrdiff_t pair, AttentionPart* parts) {
  Floats sums[kVectors][kRows][2];
  TAKT_UNROLL for (auto& vector : sums) {
    TAKT_UNROLL for (auto& row : vector) row[0] = row[1] = splat(0);
  }
  const ptrdiff_t half = work.half;
  const ptrdiff_t seen_by_all = work.visible[0] & -Way::kSlots;
  for (ptrdiff_t slot = 0; slot < seen_by_all;) {
    const ptrdiff_t tile = slot / kTileSlots;
    for (ptrdiff_t i = 0; i < kVectors; ++i) Way::Fetch::for_tile(work, tile, pair + (i * kLanes));
    const Pair* values = work.tiles[tile] + work.values_offset;
    const ptrdiff_t end = HWY_MIN(slot + kTileSlots, seen_by_all);
    for (ptrdiff_t first = pair; slot < end; slot += Way::kSlots, first += Way::kSlots * half) {
      TAKT_UNROLL for (ptrdiff_t i = 0; i < kVectors; ++i) {
        const ptrdiff_t at = first + (i * kLanes);
        Way::Fetch::for_values(work, tile, at);
        Way::add_values(work.scores, slot, load(values + at),
                        load(values + at + ((Way::kSlots - 1) * half)), sums[i]);
      }
    }
  }
  TAKT_UNROLL for (ptrdiff_t i = 0; i < kVectors; ++i) {
    finish_mix<Way>(work, pair + (i * kLanes), seen_by_all, sums[i], parts);
  }
}

template <typename Way, int kRows>
HWY_NOINLINE void attend_tile(Work& work, AttentionPart* parts) {
  for (int slot = 0; slot < work.visible[kRows - 1]; slot += 2 * kLanes) {
    score<Way, kRows>(work, slot);
  }
  for (int row = 0; row < kRows; ++row) {
    weigh(work.scores[row], work.visible[row], parts[row]);
    Way::take_weights(work.scores[row], work.visible[row]);
  }
  int pair = 0;
  // Few rows leave registers for a second vector, and need its chains to fill the ports.
  if constexpr (kLanes == kLinePairs && 2 * kRows <= kTileRows) {
    for (; pair + kLanes < work.half; pair += 2 * kLanes) mix<Way, kRows, 2>(work, pair, parts);
  }
  for (; pair < work.half; pair += kLanes) mix<Way, kRows, 1>(work, pair, parts);
}

template <typename Way, int kRows = kTileRows>
HWY_INLINE void attend_rows(int rows, Work& work, AttentionPart* parts) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return attend_rows<Way, kRows - 1>(rows, work, parts);
  }
  attend_tile<Way, kRows>(work, parts);
}

float* head_of(const Attention& attention, const Activations& rows, int query) {
  const int index = attention.query_begin + query;
  const ptrdiff_t head = index % attention.group;
  return rows.row(index / attention.group) + (head * attention.cache.head_size);
}

// Queries before this one end before the span starts.
int first_query_in(const Attention& attention, int span) {
  const int token = std::max(0, (span * kSpanPositions) - attention.position);
  return std::max(0, (token * attention.group) - attention.query_begin);
}

// Of the span from `start`, in a context whose last position is `last`.
void list_tiles(const CacheView& cache, int start, int last, Work& work) {
  for (int tile = 0; tile < std::ssize(work.tiles); ++tile) {
    work.tiles[tile] = cache.tile(std::min(start + (tile * kTileSlots), last));
  }
  const int used = std::min(round_up(divide_up(last + 1 - start, kTileSlots), 2), kSpanTiles);
  work.tiles_in_use = used;
  for (int tile = 0; tile < used; ++tile) {
    work.halves[tile] = work.tiles[tile];
    work.halves[used + tile] = work.tiles[tile] + work.values_offset;
  }
  std::copy_n(work.tiles + used, kTilesAhead, work.halves + (ptrdiff_t{2} * used));
}

template <typename Way>
void compute_span_in(const Attention& attention, int span, AttentionPart* parts) {
  const CacheView& cache = attention.cache;
  const int start = span * kSpanPositions;
  const int last = attention.position_of(attention.query_count - 1);
  Work work;
  work.half = cache.head_size / 2;
  work.scale = 1 / std::sqrt(static_cast<float>(cache.head_size));
  work.values_offset = cache.values_offset();
  list_tiles(cache, start, last, work);
  for (int tile = 0; tile < kTilesAhead; ++tile) {
    for (ptrdiff_t at = 0; at < work.values_offset; at += kLinePairs) {
      Way::Fetch::for_keys(work, tile, at);
    }
  }
  for (int query = first_query_in(attention, span); query < attention.query_count;) {
    const int left = attention.query_count - query;
    const int rows = divide_up(left, divide_up(left, kTileRows));
    for (int row = 0; row < rows; ++row) {
      work.visible[row] = std::min(attention.position_of(query + row) + 1 - start, kSpanPositions);
      Way::take_query(head_of(attention, attention.queries, query + row), work.half,
                      work.queries[row]);
    }
    attend_rows<Way>(rows, work, parts + query);
    query += rows;
  }
}

// Fills parts[query] for the queries that reach the span.
void compute_span(const Attention& attention, int span, AttentionPart* parts) {
#if HWY_TARGET == HWY_AVX3
  if (attention.bf16_dot) return compute_span_in<InPairs>(attention, span, parts);
#endif
  compute_span_in<InFloats>(attention, span, parts);
}

// Folds a later span's parts into the totals of the spans before it.
void fold_span(const Attention& attention, int span, const AttentionPart* parts,
               AttentionPart* totals) {
  for (int query = first_query_in(attention, span); query < attention.query_count; ++query) {
    const AttentionPart& part = parts[query];
    AttentionPart& total = totals[query];
    const float largest = std::max(total.largest, part.largest);
    const Floats keep = exp_of_negative(splat(total.largest - largest));
    const Floats take = exp_of_negative(splat(part.largest - largest));
    total.largest = largest;
    total.sum = (total.sum * hn::GetLane(keep)) + (part.sum * hn::GetLane(take));
    for (int side = 0; side < 2; ++side) {
      for (int i = 0; i < attention.cache.head_size / 2; i += kLanes) {
        const Floats kept = hn::Mul(load(total.halves[side] + i), keep);
        store(hn::MulAdd(load(part.halves[side] + i), take, kept), total.halves[side] + i);
      }
    }
  }
}

void write_out(const Attention& attention, const AttentionPart* totals) {
  const hn::CappedTag<float, 8> floats;  // half a head is a multiple of 8 elements
  const ptrdiff_t half = attention.cache.head_size / 2;
  for (int query = 0; query < attention.query_count; ++query) {
    const auto scale = hn::Set(floats, 1 / totals[query].sum);
    float* out = head_of(attention, attention.out, query);
    for (int side = 0; side < 2; ++side) {
      for (int i = 0; i < half; i += static_cast<int>(hn::MaxLanes(floats))) {
        const auto sums = hn::LoadU(floats, totals[query].halves[side] + i);
        hn::StoreU(hn::Mul(sums, scale), floats, out + (side * half) + i);
      }
    }
  }
}

void attend_all(const Attention& attention) {
  AttentionPart totals[kMaxAttentionQueries];
  AttentionPart parts[kMaxAttentionQueries];
  compute_span(attention, 0, totals);
  for (int span = 1; span < attention.spans(); ++span) {
    compute_span(attention, span, parts);
    fold_span(attention, span, parts, totals);
  }
  write_out(attention, totals);
}

void fold_all(const Attention& attention, AttentionPart* parts) {
  for (int span = 1; span < attention.spans(); ++span) {
    fold_span(attention, span, parts + (ptrdiff_t{span} * attention.query_count), parts);
  }
  write_out(attention, parts);
}

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(attend_all);
HWY_EXPORT(compute_span);
HWY_EXPORT(fold_all);

void attend(const Attention& attention) { HWY_DYNAMIC_DISPATCH(attend_all)(attention); }

void attend_span(const Attention& attention, int span, AttentionPart* parts) {
  AttentionPart* span_parts = parts + (ptrdiff_t{span} * attention.query_count);
  HWY_DYNAMIC_DISPATCH(compute_span)(attention, span, span_parts);
}

void finish_attention(const Attention& attention, AttentionPart* parts) {
  HWY_DYNAMIC_DISPATCH(fold_all)(attention, parts);
}

}  // namespace takt::cpu
#endif
