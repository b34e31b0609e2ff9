#pragma once

#include "kernels/cpu/layout.h"

namespace takt::cpu {

// The context is cut into spans at multiples of this many positions. A query attends to each span
// on its own, and the parts are folded in order, so the bits of the result depend on the query's
// position alone: not on the queries beside it, nor on which thread took which span.
inline constexpr int kSpanPositions = 256;

// Queries that share each span while it is in the L2 cache: whole tiles of 6 or of 8.
inline constexpr int kMaxAttentionQueries = 48;

// Some of a segment's queries of one KV head. Query q is head q % group of token q / group.
struct Attention {
  Activations queries;  // [tokens][group][head_size]
  Activations out;      // [tokens][group][head_size]
  CacheView cache;
  int group;
  int position;  // of token 0
  int query_begin;
  int query_count;  // at most kMaxAttentionQueries
  // For a target that has it. The queries must be bf16 values, and weights are rounded to bf16.
  bool bf16_dot;

  int position_of(int query) const { return position + ((query_begin + query) / group); }
  int spans() const { return (position_of(query_count - 1) / kSpanPositions) + 1; }
};

// A query's attention over part of the context, before the division by `sum`.
struct alignas(kCacheLineBytes) AttentionPart {
  float halves[2][kMaxHeadSize / 2];  // sum of exp(score - largest) * value
  float largest;                      // score
  float sum;                          // of exp(score - largest)
};

void attend(const Attention& attention);

// The same in two stages, so that threads can share a long context. `parts` is
// [spans()][query_count]. attend_span() fills one span's, and finish_attention() uses them up.
void attend_span(const Attention& attention, int span, AttentionPart* parts);
void finish_attention(const Attention& attention, AttentionPart* parts);

}  // namespace takt::cpu
