#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/sampling.h"
#include "takt/core/time.h"

namespace takt {

// Stands in Step::tokens for a token that the host has not seen yet: the one drawn by sample
// `index` of the step launched just before. The back end fills it in (with 0 if that sample
// failed).
constexpr TokenId pending_token(int32_t index) { return -1 - index; }
constexpr bool is_pending(TokenId token) { return token < 0; }
constexpr int32_t pending_index(TokenId token) { return -1 - token; }

// Consecutive tokens of one sequence. A step has at most one segment for each sequence.
struct Segment {
  int32_t position;     // of its first token; every earlier position is in the KV cache
  int32_t token_begin;  // into Step::tokens
  int32_t token_count;
  int32_t block_begin;  // into Step::blocks: the whole table, through the segment's last position
  int32_t block_count;
};

inline constexpr TokenId kNoToken = -1;

// Asks for the token that follows one of the step's tokens.
struct Sample {
  int32_t segment;        // into Step::segments
  int32_t row;            // into Step::tokens
  int32_t position;       // that the drawn token will take: one past the row's
  int32_t prompt_length;  // positions from here on are output, for the penalties
  int32_t bias_begin;     // into Step::biases; each token at most once
  int32_t bias_count;     // at most kMaxSampleBiases
  Sampling sampling;
  // If set, nothing is drawn: this token is the result, with the logprobs that `sampling` asks for.
  // Logits that are not finite fail the sample all the same.
  TokenId forced = kNoToken;
};

inline constexpr int kMaxSampleBiases = kMaxLogitBiases + kMaxStopTokens;

// One forward pass. It is complete in itself, flat, and trivially copyable to a device.
struct Step {
  std::vector<TokenId> tokens;  // the segments' tokens, in segment order
  std::vector<BlockId> blocks;
  std::vector<Segment> segments;
  std::vector<Sample> samples;  // in row order; may be empty
  std::vector<LogitBias> biases;

  void clear() {
    tokens.clear();
    blocks.clear();
    segments.clear();
    samples.clear();
    biases.clear();
  }
};

struct SampleResult {
  TokenId token;  // kNoToken when the logits were not finite
  float logprob;  // set when Sampling::logprobs >= 0
  // The first Sampling::logprobs are set: likeliest first, and the lowest id among equals.
  std::array<TokenLogprob, kMaxTopLogprobs> top;
};

struct StepResult {
  std::vector<SampleResult> samples;  // one for each of Step::samples
  TimePoint finished_at;
};

}  // namespace takt
