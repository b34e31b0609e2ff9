#include "src/backend/cuda/step_queue.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/sample.h"

namespace takt::cuda {
namespace {

constexpr int64_t kAlignment = 16;

template <typename T>
int64_t section_bytes(int64_t count) {
  return divide_up(count * int64_t{sizeof(T)}, kAlignment) * kAlignment;
}

int64_t largest_step_bytes(const OpsConfig& config, int32_t max_items) {
  const int64_t sequences = config.max_sequences;
  return (3 * section_bytes<int32_t>(config.max_tokens)) +
         section_bytes<BlockId>(sequences * divide_up(config.max_positions, config.block_size)) +
         section_bytes<Segment>(sequences) + section_bytes<Sample>(sequences) +
         section_bytes<int32_t>(sequences) +
         section_bytes<LogitBias>(sequences * kMaxSampleBiases) +
         section_bytes<AttentionItem>(max_items);
}

// Lays arrays end to end.
struct Cursor {
  std::byte* next;

  template <typename T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(std::exchange(next, next + section_bytes<T>(count)));
  }
};

template <typename Array, typename T>
void copy_padded(const Array& values, T* target, int32_t count, const T& padding) {
  std::fill(std::ranges::copy(values, target).out, target + count, padding);
}

void pack_samples(const Step& step, const DeviceStep& host, int32_t first_bias) {
  copy_padded(step.samples, host.samples, host.sample_count, Sample{.segment = kNoSegment});
  for (int32_t i = 0; i < host.sample_count; ++i) {
    host.samples[i].bias_begin += first_bias;
    host.sample_rows[i] = host.samples[i].row;
  }
  std::ranges::copy(step.biases, host.biases + first_bias);
}

int64_t result_bytes(int32_t samples) { return samples * int64_t{sizeof(SampleResult)}; }

}  // namespace

Status StepQueue::initialise(const OpsConfig& config, int32_t max_items, cudaStream_t stream) {
  stream_ = stream;
  block_shift_ = std::countr_zero(static_cast<uint32_t>(config.block_size));
  max_sequences_ = config.max_sequences;
  capacity_bytes_ = largest_step_bytes(config, max_items);
  const int64_t results = result_bytes(config.max_sequences);
  for (Flight& flight : flights_) {
    TAKT_ASSIGN_OR_RETURN(flight.step, allocate_pinned(capacity_bytes_, "a step"));
    TAKT_ASSIGN_OR_RETURN(flight.results, allocate_pinned(results, "results"));
    TAKT_ASSIGN_OR_RETURN(flight.done, make_event());
  }
  TAKT_ASSIGN_OR_RETURN(step_, allocate_device(capacity_bytes_, "a step"));
  TAKT_ASSIGN_OR_RETURN(results_, allocate_zeroed(results, "results", stream));
  return {};
}

// The blocks and the biases come last, since only their length is not bounded by the size.
DeviceStep StepQueue::layout_at(void* base, const StepSize& size) const {
  Cursor cursor{static_cast<std::byte*>(base)};
  return {.token_count = size.tokens,
          .sample_count = size.samples,
          .item_count = size.items,
          .tokens = cursor.take<TokenId>(size.tokens),
          .positions = cursor.take<int32_t>(size.tokens),
          .slots = cursor.take<int32_t>(size.tokens),
          .segments = cursor.take<Segment>(std::min(size.tokens, max_sequences_)),
          .samples = cursor.take<Sample>(size.samples),
          .sample_rows = cursor.take<int32_t>(size.samples),
          .items = cursor.take<AttentionItem>(size.items),
          .blocks = cursor.take<BlockId>(0),
          .biases = cursor.take<LogitBias>(0),
          .results = as<SampleResult>(results_)};
}

DeviceStep StepQueue::layout(const StepSize& size) const { return layout_at(step_.get(), size); }

void StepQueue::pack_tokens(const Step& step, const DeviceStep& host) const {
  copy_padded(step.tokens, host.tokens, host.token_count, 0);
  std::fill_n(host.positions, host.token_count, 0);
  std::fill_n(host.slots, host.token_count, kNoSlot);
  for (const Segment& segment : step.segments) {
    const BlockId* blocks = &step.blocks[segment.block_begin];
    for (int32_t i = 0; i < segment.token_count; ++i) {
      host.positions[segment.token_begin + i] = segment.position + i;
      host.slots[segment.token_begin + i] = slot_of(blocks, block_shift_, segment.position + i);
    }
  }
}

Status StepQueue::begin(const Step& step, std::span<const AttentionItem> items,
                        const StepSize& size) {
  TAKT_CHECK(launched_ - collected_ < kDepth);
  Flight& flight = flights_[launched_ % kDepth];
  const int32_t previous_samples = flights_[(launched_ + kDepth - 1) % kDepth].sample_count;
  for (const TokenId token : step.tokens) {
    TAKT_CHECK(!is_pending(token) || pending_index(token) < previous_samples);
  }
  flight.sample_count = static_cast<int32_t>(step.samples.size());

  const DeviceStep host = layout_at(flight.step.get(), size);
  const int64_t block_bytes = section_bytes<BlockId>(std::ssize(step.blocks));
  const int64_t bytes = (reinterpret_cast<std::byte*>(host.blocks) - as<std::byte>(flight.step)) +
                        block_bytes + section_bytes<LogitBias>(std::ssize(step.biases));
  TAKT_CHECK(bytes <= capacity_bytes_);
  static_assert(kAlignment % sizeof(LogitBias) == 0);

  pack_tokens(step, host);
  pack_samples(step, host, static_cast<int32_t>(block_bytes / int64_t{sizeof(LogitBias)}));
  copy_padded(items, host.items, host.item_count, AttentionItem{});
  std::ranges::copy(step.segments, host.segments);
  std::ranges::copy(step.blocks, host.blocks);
  return upload_async(step_.get(), flight.step.get(), bytes, stream_);
}

Status StepQueue::finish(const Flight& flight) {
  if (flight.sample_count > 0) {
    TAKT_RETURN_IF_ERROR(download_async(flight.results.get(), results_.get(),
                                        result_bytes(flight.sample_count), stream_));
  }
  return check(cudaEventRecord(flight.done.get(), stream_), "cudaEventRecord");
}

void StepQueue::end(const Status& launched) {
  Flight& flight = flights_[launched_++ % kDepth];
  flight.status = launched.ok() ? finish(flight) : launched;
}

Status StepQueue::collect(StepResult& result) {
  TAKT_CHECK(!empty());
  const Flight& flight = flights_[collected_++ % kDepth];
  TAKT_RETURN_IF_ERROR(flight.status);
  TAKT_RETURN_IF_ERROR(check(cudaEventSynchronize(flight.done.get()), "a step on the GPU"));
  result.finished_at = Clock::now();
  const auto* samples = as<const SampleResult>(flight.results);
  result.samples.assign(samples, samples + flight.sample_count);
  return {};
}

}  // namespace takt::cuda
