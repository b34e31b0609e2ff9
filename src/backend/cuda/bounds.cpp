#include "src/backend/cuda/bounds.h"

#include <algorithm>
#include <bit>
#include <string>

#include "kernels/cuda/sample.h"

namespace takt::cuda {
namespace {

// The driver and cuBLAS load kernels at first use, into memory that has to be free by then.
constexpr int64_t kDriverReserveBytes = int64_t{256} << 20;

// Packed attention rows and key ranges are counted in 32 bits, with room to round up.
constexpr int64_t kMaxIndex = int64_t{1} << 29;

Status unsupported(const std::string& what, int64_t value, const std::string& supported) {
  return invalid_argument(what + " is " + std::to_string(value) + ", and CUDA takes " + supported);
}

Status check_range(const std::string& what, int64_t value, int64_t most) {
  if (value >= 1 && value <= most) return {};
  return unsupported(what, value, "1 to " + std::to_string(most));
}

bool within(int64_t index, int64_t size) { return index >= 0 && index < size; }

void check_segments(const Step& step, const OpsConfig& config) {
  TAKT_CHECK(std::ssize(step.segments) <= config.max_sequences);
  int64_t tokens = 0;
  for (const Segment& segment : step.segments) {
    const int64_t end = int64_t{segment.position} + segment.token_count;
    TAKT_CHECK(segment.token_begin == tokens && segment.token_count > 0);
    TAKT_CHECK(segment.position >= 0 && end <= config.max_positions);
    TAKT_CHECK(end <= int64_t{segment.block_count} * config.block_size);
    TAKT_CHECK(within(segment.block_begin, std::ssize(step.blocks) - segment.block_count + 1));
    tokens += segment.token_count;
  }
  TAKT_CHECK(tokens == std::ssize(step.tokens) && tokens <= config.max_tokens);
}

void check_samples(const Step& step, const OpsConfig& config) {
  TAKT_CHECK(std::ssize(step.samples) <= config.max_sequences);
  for (const Sample& sample : step.samples) {
    TAKT_CHECK(within(sample.segment, std::ssize(step.segments)));
    const Segment& segment = step.segments[sample.segment];
    TAKT_CHECK(within(sample.row - segment.token_begin, segment.token_count));
    TAKT_CHECK(sample.position <= segment.position + segment.token_count);
    TAKT_CHECK(within(sample.bias_count, kMaxSampleBiases + 1));
    TAKT_CHECK(within(sample.bias_begin, std::ssize(step.biases) - sample.bias_count + 1));
    TAKT_CHECK(sample.sampling.logprobs <= kMaxTopLogprobs);
    TAKT_CHECK(sample.forced == kNoToken || within(sample.forced, config.vocabulary_size));
  }
}

}  // namespace

Status check_config(const OpsConfig& config) {
  if (config.head_size != 64 && config.head_size != 128) {
    return unsupported("the head size", config.head_size, "64 or 128");
  }
  if (config.block_size < 16 || config.block_size > 256 ||
      !std::has_single_bit(static_cast<uint32_t>(config.block_size))) {
    return unsupported("block-size", config.block_size, "a power of two from 16 to 256");
  }
  TAKT_RETURN_IF_ERROR(check_range("the vocabulary", config.vocabulary_size, kMaxVocabularySize));
  TAKT_RETURN_IF_ERROR(check_range("the context length", config.max_positions, kMaxIndex));
  TAKT_RETURN_IF_ERROR(check_range("a step's tokens times the heads",
                                   int64_t{config.max_tokens} * config.heads, kMaxIndex));
  TAKT_CHECK(config.layers > 0 && config.max_sequences > 0);
  TAKT_CHECK(config.kv_heads > 0 && config.heads % config.kv_heads == 0);
  TAKT_CHECK(std::ssize(config.rope_frequencies) == config.head_size / 2);
  return {};
}

void check_step(const Step& step, const OpsConfig& config, int32_t cache_blocks) {
  check_segments(step, config);
  check_samples(step, config);
  for (const TokenId token : step.tokens) TAKT_CHECK(token < config.vocabulary_size);
  for (const BlockId block : step.blocks) TAKT_CHECK(within(block, cache_blocks));
  for (const LogitBias& bias : step.biases) TAKT_CHECK(within(bias.token, config.vocabulary_size));
}

Result<int64_t> cache_budget(const MemoryInfo& before, const MemoryInfo& now, double utilization) {
  const auto allowed = static_cast<int64_t>(utilization * static_cast<double>(now.total_bytes));
  const int64_t taken = std::max<int64_t>(0, before.free_bytes - now.free_bytes);
  const int64_t budget = std::min(allowed - taken, now.free_bytes - kDriverReserveBytes);
  if (budget > 0) return budget;
  return resource_exhausted(
      "no GPU memory is left for the KV cache: gpu-memory-utilization allows " +
      mebibytes(allowed) + " of " + mebibytes(now.total_bytes) + ", weights and buffers take " +
      mebibytes(taken) + ", and " + mebibytes(now.free_bytes) + " are free");
}

}  // namespace takt::cuda
