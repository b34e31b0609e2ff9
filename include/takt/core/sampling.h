#pragma once

#include <cstdint>

#include "takt/core/ids.h"

namespace takt {

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxLogitBiases = 300;
inline constexpr int kMaxStopTokens = 64;  // the request's and the model's together

// How a token is drawn from a row of logits. Every back end does this, in this order:
//   1. If a logit is NaN or infinite, the sample fails (kNoToken).
//   2. Logprobs are the log-softmax of the logits as they are, so they do not depend on the rest.
//   3. Add the biases (-infinity bans a token).
//   4. For a token in the prompt or the output, divide a positive logit by repetition_penalty and
//      multiply a negative one. For a token that is c > 0 times in the output, then subtract
//      frequency_penalty * c + presence_penalty.
//   5. At temperature 0, take the largest logit, and the lowest id among equals. Otherwise a
//      token's weight is exp((logit - largest) / temperature).
//   6. Keep weights of at least min_p; of those, the top_k largest; of those, the fewest largest
//      whose sum reaches top_p of the sum kept. Ties at a cut are all kept, so each filter is a
//      threshold and needs no sort.
//   7. Take the token with the largest weight / -log1p(-sampling_uniform(...)), and the lowest id
//      among equals. This race of exponentials draws in proportion to the weights and, unlike
//      inverting their running sum, rarely changes its winner when rounding moves the logits.
struct Sampling {
  uint64_t seed = 0;
  float temperature = 1;  // 0, or at least kMinTemperature
  float top_p = 1;        // in (0, 1]
  float min_p = 0;        // in [0, 1]
  int32_t top_k = 0;      // 0 keeps all; below the vocabulary size otherwise
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  int32_t logprobs = -1;  // -1: none; n: the drawn token's, and the n likeliest tokens'

  constexpr bool has_penalties() const {
    return repetition_penalty != 1 || frequency_penalty != 0 || presence_penalty != 0;
  }
};

inline constexpr float kMinTemperature = 1e-5F;

struct LogitBias {
  TokenId token;
  float bias;
};

struct TokenLogprob {
  TokenId token;
  float logprob;

  bool operator==(const TokenLogprob&) const = default;
};

// The SplitMix64 finaliser.
constexpr uint64_t mix_bits(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

inline constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

// Randomness is a function of the seed and the position being filled, with no state, so it
// survives batching and preemption.
constexpr uint64_t sampling_key(uint64_t seed, int32_t position) {
  return mix_bits(mix_bits(seed + kGoldenGamma) + (static_cast<uint64_t>(position) * kGoldenGamma));
}

// In (0, 1). The race is won by small values, which is where a float has its resolution.
constexpr float sampling_uniform(uint64_t key, TokenId token) {
  const uint64_t bits = mix_bits(key + (static_cast<uint64_t>(token + 1) * kGoldenGamma));
  const float value = (static_cast<float>(static_cast<uint32_t>(bits >> 32)) + 0.5F) * 0x1p-32F;
  return value < 1 ? value : 0x1.fffffep-1F;
}

}  // namespace takt
