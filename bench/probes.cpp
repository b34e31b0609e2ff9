#include "bench/probes.h"

#include <algorithm>
#include <atomic>

#include "kernels/cpu/amx.h"
#include "kernels/cpu/target.h"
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

// Each of these adds to a sum, and says how many multiply-adds that is in each lane.
struct FloatStep {
  static constexpr int kProducts = 1;
  static HWY_INLINE void add(Floats a, Floats& sum) { accumulate(a, a, sum); }
};

template <int kCount, void (*kAccumulate)(Pairs, Pairs, Pairs&)>
struct IntegerStep {
  static constexpr int kProducts = kCount;
  static HWY_INLINE void add(Floats a, Floats& sum) {
    Pairs factor = hn::BitCast(PairTag(), a);
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSSE3
    asm volatile("" : "+v"(factor.raw));  // so that each product is computed anew
#endif
    Pairs bits = hn::BitCast(PairTag(), sum);
    kAccumulate(factor, factor, bits);
    sum = hn::BitCast(FloatTag(), bits);
  }
};

#if HWY_TARGET == HWY_AVX3
struct Bf16Step {
  static constexpr int kProducts = 2;
  static HWY_INLINE void add(Floats a, Floats& sum) {
    accumulate_pairs(hn::BitCast(PairTag(), a), hn::BitCast(PairTag(), a), sum);
  }
};

// Four chains, on values that are not 0: zeros take less power, and so leave a faster clock.
double repeat_amx(int turns) {
  static constexpr amx::Shapes kShapes = [] {
    amx::Shapes shapes;
    for (int index = 0; index < 6; ++index) shapes.set_rows(index, amx::kRows);
    return shapes;
  }();
  Pair values[amx::kRows * kLanes];
  for (Pair i = 0; i < std::size(values); ++i) values[i] = 0x3c003c00 | (i * i * 7919 & 0x807f807f);
  amx::configure(kShapes);
  amx::load<4>(values, kLanes);
  amx::load<5>(values, kLanes);
  for (int turn = 0; turn < turns; ++turn) {
    amx::add_pairs<0, 4, 5>();
    amx::add_pairs<1, 4, 5>();
    amx::add_pairs<2, 4, 5>();
    amx::add_pairs<3, 4, 5>();
  }
  return 2.0 * turns * 4 * amx::kRows * kLanes * 2 * amx::kRows;
}
#endif

// Returns the operations done.
template <typename Step>
double repeat(int turns, float factor) {
  Floats sums[kChains];
  TAKT_UNROLL for (int i = 0; i < kChains; ++i) sums[i] = splat(static_cast<float>(i));
  for (int turn = 0; turn < turns; ++turn) {
    TAKT_UNROLL for (Floats& sum : sums) Step::add(splat(factor), sum);
  }
  Floats total = splat(0);
  TAKT_UNROLL for (const Floats& sum : sums) total = hn::Xor(total, sum);
  const float used = sum_of(total);
  asm volatile("" : : "g"(used));
  return 2.0 * turns * kChains * kLanes * Step::kProducts;
}

double multiply_add([[maybe_unused]] const Target& target, bool int8, int turns, float factor) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (int8 && target.int8_dot) return repeat<IntegerStep<4, accumulate_bytes>>(turns, factor);
#endif
  if (int8) return repeat<IntegerStep<2, accumulate_words>>(turns, factor);
#if HWY_TARGET == HWY_AVX3
  if (target.amx) return repeat_amx(turns / 8);
  if (target.bf16_dot) return repeat<Bf16Step>(turns, factor);
#endif
  return repeat<FloatStep>(turns, factor);
}

// Reads the words as `streams` runs side by side, prefetching `ahead` words on unless that is 0.
uint32_t read_words(const uint32_t* words, ptrdiff_t count, ptrdiff_t streams, ptrdiff_t ahead,
                    bool into_l2) {
  constexpr int kLineWords = kCacheLineBytes / sizeof(uint32_t);
  const ptrdiff_t run = count / streams;
  Pairs seen = hn::Zero(PairTag());
  for (ptrdiff_t at = 0; at < run; at += kLineWords) {
    for (const uint32_t* line = words + at; line < words + count; line += run) {
      if (into_l2) {
        __builtin_prefetch(line + ahead, 0, 2);
      } else if (ahead != 0) {
        hwy::Prefetch(line + ahead);
      }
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

double probe_flops(ThreadPool& pool, bool int8) {
  const Target target = current_target();
  constexpr int kTurns = 20'000;  // about 40 microseconds
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    std::atomic<double> operations = 0;
    const TimePoint start = Clock::now();
    pool.for_each(500 * pool.threads(), [&](int /*item*/) {
      operations += HWY_DYNAMIC_DISPATCH(multiply_add)(target, int8, kTurns, 0.5F);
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
  struct Lookahead {
    int words;
    bool into_l2 = false;
  };
  constexpr Lookahead kLookaheads[] = {{0}, {128}, {256}, {512}, {1024}, {2048}, {1024, true}};
  std::atomic<uint32_t> seen = 0;
  double best = 0;
  for (const int streams : {1, 2, 4, 8}) {
    for (const Lookahead ahead : kLookaheads) {
      const TimePoint start = Clock::now();
      pool.for_ranges(items, [&](int begin, int end, int /*thread*/) {
        seen |= HWY_DYNAMIC_DISPATCH(read_words)(memory.data() + (begin * kItemWords),
                                                 (end - begin) * kItemWords, streams, ahead.words,
                                                 ahead.into_l2);
      });
      best = std::max(best, bytes / to_seconds(Clock::now() - start));
    }
  }
  return best;
}

}  // namespace takt::cpu
#endif
