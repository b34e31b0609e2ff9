#include "takt/backend/sim/sim_backend.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>
#include <thread>
#include <utility>

#include "takt/core/check.h"

namespace takt {

SimBackend::SimBackend(SimConfig config, SimClock clock)
    : config_(std::move(config)), clock_(std::move(clock)) {
  TAKT_CHECK(config_.cost != nullptr && !config_.filler.empty() && config_.vocabulary_size > 0);
  TAKT_CHECK(config_.depth == 1 || config_.depth == 2);
  if (!clock_.wait_until) {
    clock_.wait_until = [](TimePoint end) { std::this_thread::sleep_until(end); };
  }
}

void SimBackend::launch(const Step& step) {
  TAKT_CHECK(std::cmp_less(launched_ - collected_, config_.depth));
  StepResult& flight = flights_[launched_++ % flights_.size()];
  const TimePoint start = std::max(busy_until_, clock_.now());
  busy_until_ = start + config_.jitter.stretch(config_.cost->predict(shape_of(step)), start);
  flight.finished_at = busy_until_;
  flight.samples.clear();
  for (const Sample& sample : step.samples) flight.samples.push_back(draw(step, sample));
}

Status SimBackend::collect(StepResult& result) {
  TAKT_CHECK(collected_ < launched_);
  StepResult& flight = flights_[collected_++ % flights_.size()];
  clock_.wait_until(flight.finished_at);
  result.samples.swap(flight.samples);
  result.finished_at = clock_.now();
  return {};
}

Status SimBackend::Store::read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) {
  TAKT_CHECK(bytes.size() == blocks.size_bytes());
  std::ranges::copy(std::as_bytes(blocks), bytes.begin());
  return {};
}

Status SimBackend::Store::write_blocks(std::span<const BlockId> blocks,
                                       std::span<const std::byte> bytes) {
  TAKT_CHECK(bytes.size() == blocks.size_bytes());
  return {};
}

// The token has probability 1/2, and the ids after it 1/4, 1/8 and so on. Of the biases only bans
// count, which is what min_tokens needs.
SampleResult SimBackend::draw(const Step& step, const Sample& sample) const {
  constexpr float kHalf = -std::numbers::ln2_v<float>;
  const auto biases = std::span(step.biases).subspan(sample.bias_begin, sample.bias_count);
  const auto is_banned = [&](TokenId token) {
    return std::ranges::any_of(biases, [&](const LogitBias& bias) {
      return bias.token == token && std::isinf(bias.bias);
    });
  };
  TokenId token = sample.forced;
  if (token == kNoToken) {
    token = config_.filler[(sample.position - sample.prompt_length) % std::ssize(config_.filler)];
    for (size_t tries = 0; tries < biases.size() && is_banned(token); ++tries) {
      token = (token + 1) % config_.vocabulary_size;
    }
  }
  SampleResult result{.token = token, .logprob = kHalf};
  for (int32_t rank = 0; rank < sample.sampling.logprobs; ++rank) {
    result.top[rank] = {.token = (token + rank) % config_.vocabulary_size,
                        .logprob = kHalf * static_cast<float>(rank + 1)};
  }
  return result;
}

}  // namespace takt
