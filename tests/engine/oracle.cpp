#include "tests/engine/oracle.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

namespace takt {
namespace {

uint64_t fold(uint64_t hash, uint64_t value) { return mix_bits((hash * kGoldenGamma) + value + 1); }

uint64_t slot_value(uint64_t context, TokenId token, int32_t position) {
  return fold(fold(context, token), position);
}

// In [0, 1), with all 24 bits of a float.
float unit(uint64_t hash) { return static_cast<float>(hash >> 40) * 0x1p-24F; }

SampleResult draw(uint64_t context, const Sample& sample, std::span<const LogitBias> biases) {
  const uint64_t key = fold(fold(context, sampling_key(sample.sampling.seed, sample.position)),
                            sample.prompt_length);
  std::array<float, Oracle::kVocabulary> logits{};
  for (TokenId token = 0; token < Oracle::kVocabulary; ++token) {
    logits[token] = unit(fold(key, token));
  }
  for (const LogitBias& bias : biases) logits[bias.token] += bias.bias;

  SampleResult result{};
  result.token = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
  if (sample.forced != kNoToken) result.token = sample.forced;
  result.logprob = -unit(key);
  for (int32_t i = 0; i < sample.sampling.logprobs; ++i) {
    result.top[i] = {.token = i, .logprob = -unit(fold(key, i))};
  }
  return result;
}

}  // namespace

void require(bool holds, std::string_view rule) {
  if (!holds) throw std::logic_error("broken rule: " + std::string(rule));
}

Output Oracle::solo_run(const Request& request) {
  uint64_t context = 0;
  int32_t length = 0;
  const auto append = [&](TokenId token) {
    context = fold(context, slot_value(context, token, length++));
  };
  Output output;
  Sample sample{.prompt_length = static_cast<int32_t>(request.prompt.size()),
                .sampling = request.sampling};
  for (const TokenId token : request.prompt) {
    if (request.prompt_logprobs && length > 0) {
      sample.position = length;
      const SampleResult result = draw(context, sample, {});
      output.scores.push_back({.token = token, .logprob = result.logprob});
      std::copy_n(result.top.begin(), request.sampling.logprobs, std::back_inserter(output.scores));
    }
    append(token);
  }

  while (std::ssize(output.tokens) < request.max_tokens) {
    std::vector<LogitBias> biases = request.logit_bias;
    if (std::ssize(output.tokens) < request.min_tokens) {
      for (const TokenId stop : request.stop_tokens) {
        biases.push_back({.token = stop, .bias = -std::numeric_limits<float>::infinity()});
      }
    }
    sample.position = length;
    const SampleResult result = draw(context, sample, biases);
    output.tokens.push_back(result.token);
    output.logprobs.push_back(
        {.token = result.token, .logprob = request.sampling.logprobs >= 0 ? result.logprob : 0});
    std::copy_n(result.top.begin(), std::max(request.sampling.logprobs, 0),
                std::back_inserter(output.logprobs));
    if (std::ranges::count(request.stop_tokens, result.token) > 0) break;
    append(result.token);
  }
  return output;
}

Oracle::Oracle(const SchedulerConfig& config, int depth, std::function<TimePoint()> clock)
    : config_(config),
      depth_(depth),
      clock_(std::move(clock)),
      slots_(static_cast<size_t>(config.num_blocks) * config.block_size, ~uint64_t{0}) {}

void Oracle::launch(const Step& step) {
  require(std::ssize(in_flight_) < depth_, "no more steps are in flight than the depth");
  check(step);
  in_flight_.push_back(step);
  on_launch(step);
}

// Computes as late as it may, when a scheduler that moved too early has done the most damage.
Status Oracle::collect(StepResult& result) {
  require(!in_flight_.empty(), "only a launched step is collected");
  if (Status status = on_collect(); !status.ok()) {
    in_flight_.clear();
    return status;
  }
  const Step& step = in_flight_.front();
  for (const Segment& segment : step.segments) write_segment(step, segment);
  result.samples.clear();
  for (const Sample& sample : step.samples) {
    const uint64_t context = read_context(step, step.segments[sample.segment], sample.position);
    const auto biases = std::span(step.biases).subspan(sample.bias_begin, sample.bias_count);
    result.samples.push_back(draw(context, sample, biases));
    if (fails(step, sample)) result.samples.back().token = kNoToken;
  }
  result.finished_at = clock_();
  previous_samples_ = result.samples;
  in_flight_.pop_front();
  return {};
}

std::span<std::byte> Oracle::bytes_of(BlockId block) {
  return std::as_writable_bytes(std::span(slots_)).subspan(block * block_bytes(), block_bytes());
}

Status Oracle::read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) {
  require(std::ssize(bytes) == std::ssize(blocks) * block_bytes(), "a read is of whole blocks");
  auto next = bytes.begin();
  for (const BlockId block : blocks) next = std::ranges::copy(bytes_of(block), next).out;
  return {};
}

Status Oracle::write_blocks(std::span<const BlockId> blocks, std::span<const std::byte> bytes) {
  require(std::ssize(bytes) == std::ssize(blocks) * block_bytes(), "a write is of whole blocks");
  for (const BlockId block : blocks) {
    for (const Step& step : in_flight_) {
      require(std::ranges::count(step.blocks, block) == 0, "no step names a block that is written");
    }
    std::ranges::copy(bytes.first(block_bytes()), bytes_of(block).begin());
    bytes = bytes.subspan(block_bytes());
  }
  return {};
}

// The contract of step.h, and the limits that a back end sizes its buffers by.
void Oracle::check(const Step& step) const {
  require(!step.segments.empty(), "a step has work");
  require(std::ssize(step.tokens) <= config_.max_num_batched_tokens, "the token budget holds");
  require(std::ssize(step.segments) <= config_.max_num_seqs, "max_num_seqs holds");
  require(std::ssize(step.samples) <= config_.max_num_seqs, "max_num_seqs bounds the samples");
  int32_t rows = 0;
  for (const Segment& segment : step.segments) {
    require(segment.token_begin == rows && segment.token_count > 0, "segments tile the tokens");
    rows += segment.token_count;
    const int32_t last = segment.position + segment.token_count - 1;
    require(segment.block_count == (last / config_.block_size) + 1, "a table is just long enough");
  }
  require(rows == std::ssize(step.tokens), "segments cover the tokens");
  for (const BlockId id : step.blocks) {
    require(id >= 0 && id < config_.num_blocks, "blocks are in the pool");
  }
  for (const TokenId token : step.tokens) {
    if (!is_pending(token)) continue;
    require(!in_flight_.empty() && pending_index(token) < std::ssize(in_flight_.back().samples),
            "a pending token names a sample in flight");
  }
  int32_t previous_row = -1;
  for (const Sample& sample : step.samples) {
    const Segment& segment = step.segments[sample.segment];
    require(sample.row > std::exchange(previous_row, sample.row), "samples are in row order");
    const int32_t offset = sample.row - segment.token_begin;
    require(offset >= 0 && offset < segment.token_count &&
                sample.position == segment.position + offset + 1,
            "a sample follows a row of its segment");
    require(sample.forced != kNoToken ||
                offset >= segment.token_count - 1 - config_.num_speculative_tokens,
            "only a segment's last row draws, and those before its guesses");
    std::array<int, kVocabulary> seen{};
    for (const LogitBias& bias :
         std::span(step.biases).subspan(sample.bias_begin, sample.bias_count)) {
      require(++seen[bias.token] == 1, "a token has one bias");
    }
  }
}

uint64_t& Oracle::slot(const Step& step, const Segment& segment, int32_t position) {
  const size_t block = step.blocks[segment.block_begin + (position / config_.block_size)];
  return slots_[(block * config_.block_size) + (position % config_.block_size)];
}

uint64_t Oracle::read_context(const Step& step, const Segment& segment, int32_t length) {
  uint64_t context = 0;
  for (int32_t position = 0; position < length; ++position) {
    context = fold(context, slot(step, segment, position));
  }
  return context;
}

void Oracle::write_segment(const Step& step, const Segment& segment) {
  uint64_t context = read_context(step, segment, segment.position);
  for (int32_t i = 0; i < segment.token_count; ++i) {
    TokenId token = step.tokens[segment.token_begin + i];
    if (is_pending(token)) token = std::max(previous_samples_[pending_index(token)].token, 0);
    const uint64_t value = slot_value(context, token, segment.position + i);
    slot(step, segment, segment.position + i) = value;
    context = fold(context, value);
  }
}

}  // namespace takt
