#include "kernels/cpu/sampling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sampling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Sums move to a double after this many values, or a long tail of small weights would be lost.
constexpr int kSumRun = 32 * kLanes;

// Floats padded to whole vectors, with a value that no pass counts: logits with -infinity, and
// weights with 0.
struct Values {
  float* data;
  int size;
};

Values pad(float* data, int size, float padding) {
  const int padded = round_up(size, kLanes);
  std::fill(data + size, data + padded, padding);
  return {data, padded};
}

bool all_finite(Values values) {
  Pairs largest = hn::Zero(PairTag());
  for (int i = 0; i < values.size; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(PairTag(), hn::Abs(load(values.data + i))));
  }
  return hn::AllTrue(FloatTag(), hn::IsFinite(hn::BitCast(FloatTag(), largest)));
}

float largest_of(Values values) {
  Floats largest = splat(-kInfinity);
  for (int i = 0; i < values.size; i += kLanes) largest = hn::Max(largest, load(values.data + i));
  return max_of(largest);
}

TokenId first_equal(Values values, float wanted) {
  for (int i = 0; i < values.size; i += kLanes) {
    const auto lane = hn::FindFirstTrue(FloatTag(), hn::Eq(load(values.data + i), splat(wanted)));
    if (lane >= 0) return i + static_cast<int>(lane);
  }
  return kNoToken;
}

// out = exp((logits - largest) / temperature). `out` may be the logits.
void exponentiate(Values logits, float largest, float temperature, float* out) {
  for (int i = 0; i < logits.size; i += kLanes) {
    const Floats below = hn::Sub(load(logits.data + i), splat(largest));
    store(exp_of_negative(hn::Div(below, splat(temperature))), out + i);
  }
}

enum class Measure : uint8_t { kCount, kSum };

// Measures the weights that are at least `cut`.
double measure_from(Values weights, float cut, Measure measure) {
  double total = 0;
  for (int begin = 0; begin < weights.size; begin += kSumRun) {
    Floats sum = splat(0);
    for (int i = begin; i < std::min(begin + kSumRun, weights.size); i += kLanes) {
      const Floats weight = load(weights.data + i);
      const Floats share = measure == Measure::kSum ? weight : splat(1);
      sum = hn::Add(sum, hn::IfThenElseZero(hn::Ge(weight, splat(cut)), share));
    }
    total += sum_of(sum);
  }
  return total;
}

// Copies the weights that are at least `cut`. `out` may be the weights.
Values keep_from(Values weights, float cut, float* out) {
  size_t kept = 0;
  for (int i = 0; i < weights.size; i += kLanes) {
    const Floats weight = load(weights.data + i);
    kept += hn::CompressStore(weight, hn::Ge(weight, splat(cut)), FloatTag(), out + kept);
  }
  return pad(out, static_cast<int>(kept), 0);
}

// The largest cut, from `cut` up to 1, whose weights still measure `wanted`. Positive floats order
// as their bits do, so 30 halvings find it; most see only the few weights above the bound so far.
float raise_cut(Values& weights, float cut, Measure measure, double wanted, float* scratch) {
  auto low = std::bit_cast<uint32_t>(cut);
  auto high = std::bit_cast<uint32_t>(1.0F);
  while (low < high) {
    const uint32_t middle = high - ((high - low) / 2);
    if (measure_from(weights, std::bit_cast<float>(middle), measure) >= wanted) {
      low = middle;
      weights = keep_from(weights, std::bit_cast<float>(low), scratch);
    } else {
      high = middle - 1;
    }
  }
  return std::bit_cast<float>(low);
}

// The least weight that passes the filters.
float filter(Values weights, const Sampling& sampling, float* scratch) {
  float cut = std::max(sampling.min_p, std::numeric_limits<float>::min());
  if (sampling.top_k > 0) cut = raise_cut(weights, cut, Measure::kCount, sampling.top_k, scratch);
  if (sampling.top_p < 1) {
    const double wanted = sampling.top_p * measure_from(weights, cut, Measure::kSum);
    cut = raise_cut(weights, cut, Measure::kSum, wanted, scratch);
  }
  return cut;
}

// The favourite has weight 1 and runs first, so that most others are out without a logarithm: as
// -log1p(-u) >= u, a token scores at most weight / u. Since u >= 2^-33, some are out without a u.
TokenId race(Values weights, float cut, TokenId favourite, uint64_t key) {
  TokenId winner = favourite;
  float best = 1 / -std::log1p(-sampling_uniform(key, favourite));
  cut = std::max(cut, best * 0x1p-34F);
  for (int i = 0; i < weights.size; i += kLanes) {
    if (hn::AllFalse(FloatTag(), hn::Ge(load(weights.data + i), splat(cut)))) continue;
    for (TokenId token = i; token < i + kLanes; ++token) {
      const float weight = weights.data[token];
      const float uniform = sampling_uniform(key, token);
      // The 0.99 covers rounding, so that the shortcut never decides a race.
      if (weight < 0.99F * best * uniform || weight < cut) continue;
      const float score = weight / -std::log1p(-uniform);
      if (score > best || (score == best && token < winner)) {
        best = score;
        winner = token;
      }
    }
  }
  return winner;
}

// Fills `top` with the largest logits, and the lowest ids among equals.
void find_top(Values logits, std::span<TokenLogprob> top) {
  if (top.empty()) return;
  std::ranges::fill(top, TokenLogprob{kNoToken, -kInfinity});
  for (int i = 0; i < logits.size; i += kLanes) {
    const auto above = hn::Gt(load(logits.data + i), splat(top.back().logprob));
    if (hn::AllFalse(FloatTag(), above)) continue;
    for (TokenId token = i; token < i + kLanes; ++token) {
      const float logit = logits.data[token];
      if (logit <= top.back().logprob) continue;
      size_t at = top.size() - 1;
      for (; at > 0 && top[at - 1].logprob < logit; --at) top[at] = top[at - 1];
      top[at] = {token, logit};
    }
  }
}

void penalise(const Sample& sample, const SampleRow& row) {
  const Sampling& sampling = sample.sampling;
  // A count is 0 for an unseen token, and otherwise one more than its uses in the output.
  int position = 0;
  for (const TokenId token : row.history) {
    const int in_output = position++ >= sample.prompt_length ? 1 : 0;
    row.counts[token] = std::max(row.counts[token], 1) + in_output;
  }
  for (const TokenId token : row.history) {
    const int uses = row.counts[token] - 1;
    if (uses < 0) continue;
    row.counts[token] = 0;
    float& logit = row.logits[token];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    if (uses > 0) {
      logit -= (sampling.frequency_penalty * static_cast<float>(uses)) + sampling.presence_penalty;
    }
  }
}

TokenId choose(const Sample& sample, const SampleRow& row, Values logits) {
  if (sample.forced != kNoToken) return sample.forced;
  const Sampling& sampling = sample.sampling;
  for (const LogitBias& bias : row.biases) row.logits[bias.token] += bias.bias;
  if (sampling.has_penalties()) penalise(sample, row);
  const float largest = largest_of(logits);
  const TokenId favourite = first_equal(logits, largest);
  // With every token banned, or a penalty that overflows, there are no weights to draw by.
  if (sampling.temperature == 0 || !std::isfinite(largest)) return favourite;
  exponentiate(logits, largest, sampling.temperature, logits.data);
  const float cut = filter(logits, sampling, row.scratch);
  return race(logits, cut, favourite, sampling_key(sampling.seed, sample.position));
}

SampleResult draw_row(const Sample& sample, const SampleRow& row) {
  SampleResult result = {.token = kNoToken};
  if (!all_finite(pad(row.logits, row.vocabulary_size, 0))) return result;
  const Values logits = pad(row.logits, row.vocabulary_size, -kInfinity);
  if (sample.sampling.logprobs < 0) {
    result.token = choose(sample, row, logits);
    return result;
  }

  const float largest = largest_of(logits);
  exponentiate(logits, largest, 1, row.scratch);
  const double log_sum = std::log(measure_from({row.scratch, logits.size}, 0, Measure::kSum));
  const auto top = std::span(result.top).first(static_cast<size_t>(sample.sampling.logprobs));
  find_top(logits, top);
  for (TokenLogprob& entry : top) {
    entry.logprob = static_cast<float>(double{entry.logprob} - largest - log_sum);
  }
  std::copy_n(logits.data, logits.size, row.original);
  result.token = choose(sample, row, logits);
  if (result.token == kNoToken) return result;
  result.logprob = static_cast<float>(double{row.original[result.token]} - largest - log_sum);
  return result;
}

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(draw_row);

SampleResult draw(const Sample& sample, const SampleRow& row) {
  return HWY_DYNAMIC_DISPATCH(draw_row)(sample, row);
}

}  // namespace takt::cpu
#endif
