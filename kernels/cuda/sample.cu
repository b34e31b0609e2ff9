// A block draws one sample at a time, in a few passes over its row. Nothing is sorted, and sums
// are either integers or taken in a fixed order, so the same inputs give the same bits.

#include <algorithm>
#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/sample.h"

namespace takt::cuda {
namespace {

// A weight lies in [0, 1], where floats order as their low 30 bits do: three digits of 10.
constexpr int kDigitBits = 10;
constexpr int kDigits = 3;
constexpr int kThreads = 1 << kDigitBits;
static_assert(kMaxSampleBiases <= kThreads);

// A row of logits or weights. Each token always falls to the same thread, so passes need no
// barrier between them.
struct Row {
  float* values;
  int size;

  // Calls function(token, value).
  template <typename Function>
  __device__ void for_each(Function function) const {
#pragma unroll 2
    for (int first = thread_index() * 4; first < size; first += kThreads * 4) {
      const float4 v = *reinterpret_cast<const float4*>(values + first);
      function(first, v.x);
      if (first + 1 < size) function(first + 1, v.y);
      if (first + 2 < size) function(first + 2, v.z);
      if (first + 3 < size) function(first + 3, v.w);
    }
  }
};

// An integer that is larger for a larger value, and then for a lower token.
using Rank = uint64_t;
constexpr Rank kNotFinite = ~Rank{0};

__device__ Rank rank_of(TokenId token, float value) {
  constexpr uint32_t kSign = 0x80000000;
  const uint32_t bits = __float_as_uint(value);
  // Negating the magnitude makes the two zeros equal.
  const uint32_t ordered = bits >= kSign ? 0 - bits : kSign + bits;
  return (Rank{ordered} << 32) | ~static_cast<uint32_t>(token);
}

__device__ TokenId token_of(Rank rank) { return static_cast<TokenId>(~rank); }

__device__ float value_of(Rank rank) {
  constexpr uint32_t kSign = 0x80000000;
  const auto ordered = static_cast<uint32_t>(rank >> 32);
  return __uint_as_float(ordered >= kSign ? ordered - kSign : 0 - ordered);
}

// The best of this thread's tokens that rank below `limit`.
__device__ Rank own_best(const Row& row, Rank limit) {
  Rank best = 0;
  row.for_each([&](TokenId token, float value) {
    const Rank rank = rank_of(token, value);
    if (rank < limit && rank > best) best = rank;
  });
  return best;
}

__device__ Rank own_best_if_finite(const Row& row) {
  Rank best = 0;
  row.for_each([&](TokenId token, float value) {
    const Rank rank = fabsf(value) < INFINITY ? rank_of(token, value) : kNotFinite;
    if (rank > best) best = rank;
  });
  return best;
}

// Leaves in each token's word twice its count in the output, plus 1 if it is in the prompt.
__device__ void count_history(const SampleArguments& arguments, const Sample& sample,
                              const Row& scratch) {
  auto* counts = reinterpret_cast<uint32_t*>(scratch.values);
  for (int token = thread_index(); token < scratch.size; token += kThreads) counts[token] = 0;
  __syncthreads();
  const BlockId* blocks = arguments.blocks + arguments.segments[sample.segment].block_begin;
  for (int position = thread_index(); position < sample.position; position += kThreads) {
    const TokenId token = arguments.slot_tokens[slot_of(blocks, arguments.block_shift, position)];
    if (position < sample.prompt_length) {
      atomicOr(&counts[token], 1U);
    } else {
      atomicAdd(&counts[token], 2U);
    }
  }
  __syncthreads();
}

// The intrinsics keep the compiler from fusing operations that the CPU rounds one by one.
__device__ float penalise(float logit, uint32_t history, const Sampling& sampling) {
  if (history == 0) return logit;
  const float penalty = sampling.repetition_penalty;
  logit = logit > 0 ? logit / penalty : __fmul_rn(logit, penalty);
  const uint32_t count = history / 2;
  if (count == 0) return logit;
  const float by_count = __fmul_rn(sampling.frequency_penalty, static_cast<float>(count));
  return logit - (by_count + sampling.presence_penalty);
}

// scratch = the logits after biases and penalties.
__device__ void adjust(const SampleArguments& arguments, const Sample& sample, const Row& logits,
                       const Row& scratch) {
  const bool has_penalties = sample.sampling.has_penalties();
  if (has_penalties) count_history(arguments, sample, scratch);
  const auto adjusted = [&](TokenId token, float logit) {
    if (!has_penalties) return logit;
    // Past L1, which the atomics went around.
    const uint32_t history = __ldcg(reinterpret_cast<const uint32_t*>(scratch.values) + token);
    return penalise(logit, history, sample.sampling);
  };

  // A bias comes before the penalty, so its token is worked out while the counts still stand.
  const bool has_bias = thread_index() < sample.bias_count;
  LogitBias biased{};
  if (has_bias) {
    biased = arguments.biases[sample.bias_begin + thread_index()];
    biased.bias = adjusted(biased.token, logits.values[biased.token] + biased.bias);
  }
  __syncthreads();
  logits.for_each([&](TokenId token, float x) { scratch.values[token] = adjusted(token, x); });
  __syncthreads();
  if (has_bias) scratch.values[biased.token] = biased.bias;
  __syncthreads();
}

// 64-bit sums for each digit. Shared memory adds only 32 bits natively, so the carry is by hand.
struct Histogram {
  std::array<uint32_t, kThreads> low;
  std::array<uint32_t, kThreads> high;

  __device__ void add(uint32_t digit, uint64_t amount) {
    const auto part = static_cast<uint32_t>(amount);
    const bool carries = atomicAdd(&low[digit], part) + part < part;
    const uint32_t rest = static_cast<uint32_t>(amount >> 32) + (carries ? 1 : 0);
    if (rest != 0) atomicAdd(&high[digit], rest);
  }

  __device__ uint64_t at(uint32_t digit) const {
    return (uint64_t{high[digit]} << 32) | low[digit];
  }
};

// Radix selection among the weights of at least `floor`: the highest cut such that those at or
// above it add up, by `measure`, to target(what they all add up to), which is from 1 to that.
template <typename Measure, typename Target>
__device__ float find_cut(const Row& weights, float floor, Histogram& histogram, Measure measure,
                          Target target) {
  const uint32_t own_digit = kThreads - 1 - thread_index();  // largest first
  uint32_t prefix = 0;
  uint64_t wanted = 0;
#pragma unroll 1
  for (int shift = (kDigits - 1) * kDigitBits; shift >= 0; shift -= kDigitBits) {
    histogram.low[own_digit] = 0;
    histogram.high[own_digit] = 0;
    __syncthreads();
    weights.for_each([&](TokenId /*token*/, float weight) {
      const uint32_t bits = __float_as_uint(weight) >> shift;
      if (weight >= floor && bits >> kDigitBits == prefix) {
        histogram.add(bits % kThreads, measure(weight));
      }
    });
    __syncthreads();
    const uint64_t amount = histogram.at(own_digit);
    const PrefixSum sum = block_prefix_sum(amount);
    if (wanted == 0) wanted = target(sum.total);
    // Exactly one digit reaches the target.
    const bool reaches = sum.before < wanted && wanted <= sum.before + amount;
    prefix = (prefix << kDigitBits) | static_cast<uint32_t>(block_max(reaches ? own_digit : 0));
    wanted = block_max(reaches ? wanted - sum.before : 0);
  }
  return __uint_as_float(prefix);
}

// The least weight that passes min_p, top_k and top_p.
__device__ float least_kept(const Row& weights, const Sampling& sampling) {
  __shared__ Histogram histogram;
  float floor = sampling.min_p;
  if (sampling.top_k > 0) {
    const auto top_k = static_cast<uint64_t>(sampling.top_k);
    floor = find_cut(
        weights, floor, histogram, [](float /*weight*/) { return uint64_t{1}; },
        [&](uint64_t count) { return top_k < count ? top_k : count; });
  }
  if (sampling.top_p < 1) {
    floor = find_cut(
        weights, floor, histogram,
        [](float weight) { return static_cast<uint64_t>(weight * 0x1p40F); },
        [&](uint64_t mass) {
          return static_cast<uint64_t>(ceil(static_cast<double>(mass) * sampling.top_p));
        });
  }
  return floor;
}

// `logits` may be `weights`.
__device__ TokenId draw(const Sample& sample, const Row& logits, float largest,
                        const Row& weights) {
  const Sampling& sampling = sample.sampling;
  logits.for_each([&](TokenId token, float logit) {
    weights.values[token] = expf((logit - largest) / sampling.temperature);
  });
  const float floor = least_kept(weights, sampling);
  const uint64_t key = sampling_key(sampling.seed, sample.position);
  Rank best = 0;
  weights.for_each([&](TokenId token, float weight) {
    if (weight < floor) return;
    const Rank rank = rank_of(token, weight / -log1pf(-sampling_uniform(key, token)));
    if (rank > best) best = rank;
  });
  return token_of(block_max(best));
}

__device__ TokenId choose(const SampleArguments& arguments, const Sample& sample, Row logits,
                          Rank best) {
  if (sample.forced != kNoToken) return sample.forced;
  const Row scratch{.values = arguments.scratch.at<float>(block_index(), 0), .size = logits.size};
  if (sample.bias_count > 0 || sample.sampling.has_penalties()) {
    adjust(arguments, sample, logits, scratch);
    logits = scratch;
    best = block_max(own_best(logits, kNotFinite));
  }
  // With every token banned, or a penalty that overflows, there are no weights to draw by.
  const float largest = value_of(best);
  if (sample.sampling.temperature == 0 || !(fabsf(largest) < INFINITY)) return token_of(best);
  return draw(sample, logits, largest, scratch);
}

// `own` is the best of this thread's tokens. Only a round's winner has to look at its row again.
__device__ void write_logprobs(const Row& logits, Rank own, float largest, TokenId drawn, int count,
                               SampleResult& result) {
  float sum = 0;
  logits.for_each([&](TokenId /*token*/, float logit) { sum += expf(logit - largest); });
  const float log_sum = logf(block_sum(sum));
  if (thread_index() == 0) result.logprob = (logits.values[drawn] - largest) - log_sum;
#pragma unroll 1
  for (int i = 0; i < min(count, logits.size); ++i) {
    const Rank best = block_max(own);
    if (own != best) continue;
    result.top[i] = {.token = token_of(best), .logprob = (value_of(best) - largest) - log_sum};
    own = own_best(logits, best);
  }
}

__global__ __launch_bounds__(kThreads, 1) void sample_kernel(
    const __grid_constant__ SampleArguments arguments) {
  wait_for_previous_kernel();
  for (int index = block_index(); index < arguments.logits.count; index += block_count()) {
    const Sample sample = arguments.samples[index];
    if (sample.segment == kNoSegment) return;
    SampleResult& result = arguments.results[index];
    const Row logits{.values = arguments.logits.at<float>(index, 0),
                     .size = arguments.logits.width};
    const Rank own = own_best_if_finite(logits);
    const Rank best = block_max(own);
    const TokenId token = best == kNotFinite ? kNoToken : choose(arguments, sample, logits, best);
    if (thread_index() == 0) result.token = token;
    if (token != kNoToken && sample.sampling.logprobs >= 0) {
      write_logprobs(logits, own, value_of(best), token, sample.sampling.logprobs, result);
    }
  }
}

}  // namespace

cudaError_t sample(const SampleArguments& arguments, cudaStream_t stream) {
  const int blocks = std::min(arguments.logits.count, arguments.scratch.count);
  return launch_kernel(sample_kernel, {.blocks = blocks, .threads = kThreads}, stream, arguments);
}

}  // namespace takt::cuda
