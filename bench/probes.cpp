#include "bench/probes.h"

#include <algorithm>
#include <atomic>

#include "takt/core/time.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/probes.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

// As many chains as the kernels' tiles have, which is enough to fill the ports.
constexpr int kChains = 2 * kTileRows;

// Returns the operations done. The result depends on the sums, so that they must be computed.
double multiply_add(int turns, float factor) {
  Floats sums[kChains];
  TAKT_UNROLL for (int i = 0; i < kChains; ++i) sums[i] = splat(static_cast<float>(i));
  for (int turn = 0; turn < turns; ++turn) {
    TAKT_UNROLL for (Floats& sum : sums) accumulate(splat(factor), splat(factor), sum);
  }
  Floats total = splat(0);
  TAKT_UNROLL for (const Floats& sum : sums) total = hn::Add(total, sum);
  return sum_of(total) > 0 ? 2.0 * turns * kChains * kLanes : 0;
}

// Reads the words as `streams` runs side by side, prefetching `ahead` words on unless that is 0.
uint32_t read_words(const uint32_t* words, ptrdiff_t count, ptrdiff_t streams, ptrdiff_t ahead) {
  constexpr int kLineWords = kCacheLineBytes / sizeof(uint32_t);
  const ptrdiff_t run = count / streams;
  Pairs seen = hn::Zero(PairTag());
  for (ptrdiff_t at = 0; at < run; at += kLineWords) {
    for (const uint32_t* line = words + at; line < words + count; line += run) {
      if (ahead != 0) hwy::Prefetch(line + ahead);
      TAKT_UNROLL for (int i = 0; i < kLineWords; i += kLanes) seen = hn::Or(seen, load(line + i));
    }
  }
  return hn::GetLane(hn::SumOfLanes(PairTag(), seen));
}

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(multiply_add);
HWY_EXPORT(read_words);

double probe_flops(ThreadPool& pool) {
  constexpr int kTurns = 20'000;  // about 40 microseconds
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    std::atomic<double> operations = 0;
    const TimePoint start = Clock::now();
    pool.for_each(500 * pool.threads(), [&](int /*item*/) {
      operations += HWY_DYNAMIC_DISPATCH(multiply_add)(kTurns, 0.5F);
    });
    best = std::max(best, operations / to_seconds(Clock::now() - start));
  }
  return best;
}

double probe_bandwidth(ThreadPool& pool, std::span<const uint32_t> memory) {
  // An odd number of lines in each of 8 streams, so that the streams fall in different cache sets.
  constexpr ptrdiff_t kItemWords = ptrdiff_t{8} * 257 * 16;
  const int items = static_cast<int>(std::ssize(memory) / kItemWords);
  const double bytes = static_cast<double>(items) * kItemWords * sizeof(uint32_t);
  std::atomic<uint32_t> seen = 0;
  double best = 0;
  for (const int streams : {1, 2, 4, 8}) {
    for (const int ahead : {0, 128, 256, 512, 1024}) {
      const TimePoint start = Clock::now();
      pool.for_ranges(items, [&](int begin, int end, int /*thread*/) {
        seen |= HWY_DYNAMIC_DISPATCH(read_words)(memory.data() + (begin * kItemWords),
                                                 (end - begin) * kItemWords, streams, ahead);
      });
      best = std::max(best, bytes / to_seconds(Clock::now() - start));
    }
  }
  return best;
}

}  // namespace takt::cpu
#endif
