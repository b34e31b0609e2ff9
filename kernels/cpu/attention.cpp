#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSpanTiles = kSpanPositions / kTileSlots;
// Blocks are scattered, so the processor cannot guess what comes next. Keys and values are each
// prefetched this many tiles before their use.
constexpr int kTilesAhead = 2;
constexpr int kLinePairs = kCacheLineBytes / sizeof(Pair);

// A tile of queries at work on one span.
struct Work {
  alignas(kCacheLineBytes) float queries[kTileRows][kMaxHeadSize];
  alignas(kCacheLineBytes) float scores[kTileRows][kSpanPositions];  // and then their weights
  // Past the last tile in use these repeat it, so that running ahead stays inside the block table.
  const Pair* tiles[kSpanTiles + kTilesAhead];
  int visible[kTileRows];  // how many of the span's slots a query sees: ascending, at least 1
  int half;                // of the head size
  ptrdiff_t values_offset;
};

const Pair* keys_at(const Work& work, int slot) {
  return work.tiles[slot / kTileSlots] + (slot % kTileSlots);
}

// What to prefetch while scoring `slot`. When the keys run out, the first values are next.
const Pair* tile_ahead(const Work& work, int slot, int slots) {
  const int tile = (slot / kTileSlots) + kTilesAhead;
  const int tiles = divide_up(slots, kTileSlots);
  return tile < tiles ? work.tiles[tile] : work.tiles[tile - tiles] + work.values_offset;
}

template <int kRows>
HWY_INLINE void add_element(const Work& work, ptrdiff_t element, Floats first, Floats second,
                            Floats (&sums)[kRows][2]) {
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
    const Floats query = splat(work.queries[row][element]);
    accumulate(query, first, sums[row][0]);
    accumulate(query, second, sums[row][1]);
  }
}

// Scores two vectors of slots. A slot has a lane to itself, so an unwritten one spoils only its own
// score, which weigh() ignores.
template <int kRows>
HWY_INLINE void score(Work& work, int slot) {
  const Pair* first = keys_at(work, slot);
  const Pair* second = keys_at(work, slot + kLanes);
  const Pair* first_next = tile_ahead(work, slot, work.visible[kRows - 1]);
  const Pair* second_next = tile_ahead(work, slot + kLanes, work.visible[kRows - 1]);
  Floats sums[kRows][2];
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) sums[row][0] = sums[row][1] = splat(0);
  for (ptrdiff_t pair = 0; pair < work.half; ++pair) {
    const ptrdiff_t at = pair * kTileSlots;
    hwy::Prefetch(first_next + at);
    if constexpr (kLanes == kTileSlots) hwy::Prefetch(second_next + at);
    add_element(work, pair, lows_of(load(first + at)), lows_of(load(second + at)), sums);
    add_element(work, pair + work.half, highs_of(load(first + at)), highs_of(load(second + at)),
                sums);
  }
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
    store(sums[row][0], work.scores[row] + slot);
    store(sums[row][1], work.scores[row] + slot + kLanes);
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

// Weighs one vector of value pairs. A query never touches a slot that it cannot see, not even with
// a weight of 0, because the slot may hold NaN.
template <int kRows>
HWY_INLINE void mix(const Work& work, int pair, AttentionPart* parts) {
  Floats sums[kRows][2];
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) sums[row][0] = sums[row][1] = splat(0);
  const ptrdiff_t half = work.half;
  const ptrdiff_t offset = work.values_offset + pair;
  const ptrdiff_t seen_by_all = work.visible[0];
  for (ptrdiff_t slot = 0; slot < seen_by_all;) {
    const Pair* values = work.tiles[slot / kTileSlots] + offset;
    // Each pass over the slots fetches the line that it or the next pass starts on.
    const Pair* next = work.tiles[(slot / kTileSlots) + kTilesAhead] + offset + (pair % kLinePairs);
    for (const ptrdiff_t end = HWY_MIN(slot + kTileSlots, seen_by_all); slot < end; ++slot) {
      const Floats lows = lows_of(load(values));
      const Floats highs = highs_of(load(values));
      hwy::Prefetch(next);
      values += half;
      next += half;
      TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
        const Floats weight = splat(work.scores[row][slot]);
        accumulate(weight, lows, sums[row][0]);
        accumulate(weight, highs, sums[row][1]);
      }
    }
  }
  TAKT_UNROLL for (int row = 0; row < kRows; ++row) {
    for (ptrdiff_t slot = seen_by_all; slot < work.visible[row]; ++slot) {
      const Pairs values =
          load(work.tiles[slot / kTileSlots] + offset + (slot % kTileSlots * half));
      const Floats weight = splat(work.scores[row][slot]);
      accumulate(weight, lows_of(values), sums[row][0]);
      accumulate(weight, highs_of(values), sums[row][1]);
    }
    store(sums[row][0], parts[row].halves[0] + pair);
    store(sums[row][1], parts[row].halves[1] + pair);
  }
}

template <int kRows>
HWY_NOINLINE void attend_tile(Work& work, AttentionPart* parts) {
  for (int slot = 0; slot < work.visible[kRows - 1]; slot += 2 * kLanes) score<kRows>(work, slot);
  for (int row = 0; row < kRows; ++row) weigh(work.scores[row], work.visible[row], parts[row]);
  for (int pair = 0; pair < work.half; pair += kLanes) mix<kRows>(work, pair, parts);
}

template <int kRows = kTileRows>
HWY_INLINE void attend_rows(int rows, Work& work, AttentionPart* parts) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return attend_rows<kRows - 1>(rows, work, parts);
  }
  attend_tile<kRows>(work, parts);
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

// Fills parts[query] for the queries that reach the span.
void compute_span(const Attention& attention, int span, AttentionPart* parts) {
  const CacheView& cache = attention.cache;
  const int start = span * kSpanPositions;
  const int last = attention.position_of(attention.query_count - 1);
  Work work;
  work.half = cache.head_size / 2;
  work.values_offset = cache.values_offset();
  for (int tile = 0; tile < kSpanTiles + kTilesAhead; ++tile) {
    work.tiles[tile] = cache.tile(std::min(start + (tile * kTileSlots), last));
  }
  const Floats scale = splat(1 / std::sqrt(static_cast<float>(cache.head_size)));
  for (int query = first_query_in(attention, span); query < attention.query_count;) {
    const int left = attention.query_count - query;
    const int rows = divide_up(left, divide_up(left, kTileRows));
    for (int row = 0; row < rows; ++row) {
      work.visible[row] = std::min(attention.position_of(query + row) + 1 - start, kSpanPositions);
      const float* head = head_of(attention, attention.queries, query + row);
      for (int i = 0; i < cache.head_size; i += kLanes) {
        store(hn::Mul(load(head + i), scale), work.queries[row] + i);
      }
    }
    attend_rows(rows, work, parts + query);
    query += rows;
  }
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
