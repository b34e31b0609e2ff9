#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "takt/core/step.h"

namespace takt::reference {

// Everything that one sample depends on.
struct Draw {
  std::vector<float> logits;
  Sampling sampling;
  std::vector<LogitBias> biases;
  std::vector<TokenId> prompt = {0};
  std::vector<TokenId> output;
  TokenId forced = kNoToken;
};

// What Sampling prescribes, by sorting. There is more than one token only where float32 cannot
// tell who wins the race or which side of a cut a token is on.
std::vector<TokenId> possible_tokens(const Draw& draw);

// Empty if the result has the logprobs that the draw asks for.
std::string logprob_mismatches(const Draw& draw, const SampleResult& result);

}  // namespace takt::reference
