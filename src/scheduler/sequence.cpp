#include "takt/scheduler/sequence.h"

#include <limits>
#include <utility>

#include "takt/core/check.h"

namespace takt {
namespace {

template <typename T>
int32_t size_of(const std::vector<T>& items) {
  return static_cast<int32_t>(items.size());
}

std::vector<LogitBias> with_stop_tokens_banned(const Request& request) {
  std::vector<LogitBias> biases = request.logit_bias;
  for (const TokenId stop : request.stop_tokens) {
    std::erase_if(biases, [stop](const LogitBias& bias) { return bias.token == stop; });
    biases.push_back({.token = stop, .bias = -std::numeric_limits<float>::infinity()});
  }
  return biases;
}

}  // namespace

Sequence::Sequence(Request from, int64_t arrival_number)
    : request(std::move(from)),
      tokens(std::move(request.prompt)),
      prompt_length(size_of(tokens)),
      next_sample(request.prompt_logprobs ? 1 : prompt_length),
      arrival(arrival_number) {
  TAKT_CHECK(prompt_length > 0 && request.max_tokens > 0);
  TAKT_CHECK(!request.prompt_logprobs || request.sampling.logprobs >= 0);
  TAKT_CHECK(size_of(request.logit_bias) + size_of(request.stop_tokens) <= kMaxSampleBiases);
  if (request.min_tokens > 0) early_biases = with_stop_tokens_banned(request);
}

int32_t Sequence::plan(int32_t count, int32_t block_count, Step& step) {
  const int32_t end = planned + count;
  TAKT_CHECK(count > 0 && end <= length() + size_of(guesses) && block_count <= size_of(blocks));
  step.segments.push_back({.position = planned,
                           .token_begin = size_of(step.tokens),
                           .token_count = count,
                           .block_begin = size_of(step.blocks),
                           .block_count = block_count});
  step.blocks.insert(step.blocks.end(), blocks.begin(), blocks.begin() + block_count);
  if (count == 1) {
    step.tokens.push_back(planned < known() ? tokens[planned] : pending_token(newest_sample));
  } else {
    const int32_t sure = end - size_of(guesses);
    TAKT_CHECK(sure <= known());
    step.tokens.insert(step.tokens.end(), tokens.begin() + planned, tokens.begin() + sure);
    step.tokens.insert(step.tokens.end(), guesses.begin(), guesses.end());
  }
  planned = end;
  ++steps_in_flight;
  const int32_t first = next_sample;
  while (next_sample <= end) add_sample(step);
  return next_sample - first;
}

void Sequence::add_sample(Step& step) {
  const Segment& segment = step.segments.back();
  newest_sample = size_of(step.samples);
  Sample& sample = step.samples.emplace_back();
  sample.segment = size_of(step.segments) - 1;
  sample.row = segment.token_begin + (next_sample - 1 - segment.position);
  sample.position = next_sample;
  sample.prompt_length = prompt_length;
  sample.bias_begin = size_of(step.biases);
  sample.sampling = request.sampling;
  if (scoring()) {
    sample.forced = tokens[next_sample];
  } else {
    const auto& biases = output_length() < request.min_tokens ? early_biases : request.logit_bias;
    if (!biases.empty()) step.biases.insert(step.biases.end(), biases.begin(), biases.end());
    sample.bias_count = size_of(biases);
  }
  ++next_sample;
  ++samples_in_flight;
}

}  // namespace takt
