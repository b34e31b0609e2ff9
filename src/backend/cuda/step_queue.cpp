#include "src/backend/cuda/step_queue.h"

#include <algorithm>
#include <bit>
#include <cstring>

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

// Lays arrays end to end in host memory, and says where each will be on the device.
struct Packer {
  std::byte* host;
  std::byte* device;
  int64_t capacity;
  int64_t size = 0;

  template <typename Array, typename T = Array::value_type>
  T* add(const Array& values) {
    const int64_t start = size;
    size += section_bytes<T>(std::ssize(values));
    TAKT_CHECK(size <= capacity);
    if (!values.empty()) std::memcpy(host + start, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<T*>(device + start);
  }
};

int64_t result_bytes(int32_t samples) { return samples * int64_t{sizeof(SampleResult)}; }

}  // namespace

Status StepQueue::initialise(const OpsConfig& config, int32_t max_items, cudaStream_t stream) {
  stream_ = stream;
  block_shift_ = std::countr_zero(static_cast<uint32_t>(config.block_size));
  capacity_bytes_ = largest_step_bytes(config, max_items);
  const int64_t results = result_bytes(config.max_sequences);
  for (Flight& flight : flights_) {
    TAKT_ASSIGN_OR_RETURN(flight.step, allocate_pinned(capacity_bytes_, "a step"));
    TAKT_ASSIGN_OR_RETURN(flight.results, allocate_pinned(results, "results"));
    TAKT_ASSIGN_OR_RETURN(flight.done, make_event());
  }
  TAKT_ASSIGN_OR_RETURN(step_, allocate_device(capacity_bytes_, "a step"));
  TAKT_ASSIGN_OR_RETURN(results_, allocate_zeroed(results, "results", stream));
  positions_.reserve(config.max_tokens);
  slots_.reserve(config.max_tokens);
  sample_rows_.reserve(config.max_sequences);
  return {};
}

void StepQueue::locate_tokens(const Step& step) {
  positions_.clear();
  slots_.clear();
  sample_rows_.clear();
  for (const Segment& segment : step.segments) {
    for (int32_t i = 0; i < segment.token_count; ++i) {
      const int32_t position = segment.position + i;
      positions_.push_back(position);
      slots_.push_back(slot_of(&step.blocks[segment.block_begin], block_shift_, position));
    }
  }
  for (const Sample& sample : step.samples) sample_rows_.push_back(sample.row);
}

Result<DeviceStep> StepQueue::begin(const Step& step, std::span<const AttentionItem> items) {
  TAKT_CHECK(launched_ - collected_ < kDepth);
  Flight& flight = flights_[launched_ % kDepth];
  const int32_t previous_samples = flights_[(launched_ + kDepth - 1) % kDepth].sample_count;
  for (const TokenId token : step.tokens) {
    TAKT_CHECK(!is_pending(token) || pending_index(token) < previous_samples);
  }
  flight.sample_count = static_cast<int32_t>(step.samples.size());
  locate_tokens(step);

  Packer packer{.host = as<std::byte>(flight.step),
                .device = as<std::byte>(step_),
                .capacity = capacity_bytes_};
  const DeviceStep device{.token_count = static_cast<int32_t>(step.tokens.size()),
                          .sample_count = flight.sample_count,
                          .item_count = static_cast<int32_t>(items.size()),
                          .tokens = packer.add(step.tokens),
                          .positions = packer.add(positions_),
                          .slots = packer.add(slots_),
                          .blocks = packer.add(step.blocks),
                          .segments = packer.add(step.segments),
                          .samples = packer.add(step.samples),
                          .sample_rows = packer.add(sample_rows_),
                          .biases = packer.add(step.biases),
                          .items = packer.add(items),
                          .results = as<SampleResult>(results_)};
  TAKT_RETURN_IF_ERROR(upload_async(packer.device, packer.host, packer.size, stream_));
  return device;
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
