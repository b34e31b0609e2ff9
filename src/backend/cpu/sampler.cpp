#include "src/backend/cpu/sampler.h"

#include "kernels/cpu/sampling.h"

namespace takt::cpu {

Status Sampler::allocate(Arena& arena) {
  const int64_t threads = pool_.threads();
  const int64_t tokens = threads * row_stride(config_.vocabulary_size);
  const int64_t positions = threads * config_.max_positions;
  constexpr auto kSmall = Arena::Pages::kSmall;
  TAKT_ASSIGN_OR_RETURN(floats_, arena.allocate<float>(2 * tokens, kSmall, "sampling"));
  TAKT_ASSIGN_OR_RETURN(counts_, arena.allocate<int32_t>(tokens, kSmall, "sampling"));
  TAKT_ASSIGN_OR_RETURN(histories_, arena.allocate<TokenId>(positions, kSmall, "sampling"));
  return {};
}

void Sampler::draw_all(const Step& step, const Activations& logits,
                       std::vector<SampleResult>& results) {
  pool_.for_ranges(static_cast<int>(step.samples.size()), [&](int begin, int end, int thread) {
    for (int i = begin; i < end; ++i) {
      results[i] = draw_one(step, step.samples[i], logits.row(i), thread);
    }
  });
}

SampleResult Sampler::draw_one(const Step& step, const Sample& sample, float* logits,
                               ptrdiff_t thread) {
  const auto biases = std::span(step.biases).subspan(sample.bias_begin, sample.bias_count);
  std::span<TokenId> history;
  if (sample.sampling.has_penalties()) {
    history = {histories_ + (thread * config_.max_positions), static_cast<size_t>(sample.position)};
    cache_.read_tokens(step.segments[sample.segment], history);
  }
  const ptrdiff_t stride = row_stride(config_.vocabulary_size);
  return draw(sample, {.logits = logits,
                       .vocabulary_size = config_.vocabulary_size,
                       .biases = biases,
                       .history = history,
                       .scratch = floats_ + (2 * thread * stride),
                       .original = floats_ + (((2 * thread) + 1) * stride),
                       .counts = counts_ + (thread * stride)});
}

}  // namespace takt::cpu
