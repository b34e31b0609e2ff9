#pragma once

#include <algorithm>
#include <cstdint>

namespace takt {

// Consecutive rows, columns, heads or tokens.
struct Extent {
  int32_t first = 0;
  int32_t count = 0;

  int32_t end() const { return first + count; }
  Extent times(int32_t factor) const { return {first * factor, count * factor}; }
  bool operator==(const Extent&) const = default;
};

// One of the devices that share a model under tensor parallelism, and the parts that fall to it.
struct Shard {
  int32_t rank = 0;
  int32_t ranks = 1;

  // Where there are fewer than ranks, neighbours hold the same one.
  Extent heads(int32_t all) const { return {rank * all / ranks, std::max(all / ranks, 1)}; }

  // In whole blocks of FP8 scales if it can, so the ranks' parts may differ in size.
  Extent neurons(int32_t all) const {
    int32_t unit = 128;
    while (unit > 1 && (all % unit != 0 || all / unit < ranks)) unit /= 2;
    const auto start = [&](int64_t of) { return static_cast<int32_t>(of * (all / unit) / ranks); };
    return Extent{start(rank), start(rank + 1) - start(rank)}.times(unit);
  }

  // The rows of the embedding and the head. A collective needs equal parts, so the last may overlap
  // those before it.
  Extent table_rows(int32_t vocabulary) const {
    const int32_t count = (vocabulary + ranks - 1) / ranks;
    return {std::min(rank * count, vocabulary - count), count};
  }

  // Those of them that no earlier rank has.
  Extent own_tokens(int32_t vocabulary) const {
    const Extent rows = table_rows(vocabulary);
    const int32_t first = std::min(rank * rows.count, vocabulary);
    return {first, rows.end() - first};
  }
};

}  // namespace takt
