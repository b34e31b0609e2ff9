#include "runtime/streams.h"

#include <utility>

#include "fault.h"

namespace takt::emulator {
namespace {

constexpr const char* kSpoilt = "an earlier call spoilt the capture";

Marker end_of_queue(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->finished + stream->queue.size()};
}

}  // namespace

// Handles are never reused, so a stale one is always refused.
template <class Handle>
Handle Streams::new_handle() {
  return reinterpret_cast<Handle>(++handles_);  // NOLINT(performance-no-int-to-ptr): opaque
}

cudaStream_t Streams::create_stream(bool blocking) {
  auto* handle = new_handle<cudaStream_t>();
  streams_[handle] = std::make_shared<Stream>(Stream{.blocking = blocking});
  return handle;
}

void Streams::destroy_stream(cudaStream_t handle) {
  const std::shared_ptr<Stream> stream = find(handle);
  if (streams_.erase(handle) == 0) fail(cudaErrorInvalidResourceHandle, "it is the default stream");
  if (!stream->queue.empty()) destroyed_.push_back(stream);
}

cudaEvent_t Streams::create_event(bool timed) {
  auto* handle = new_handle<cudaEvent_t>();
  events_[handle].timed = timed;
  return handle;
}

void Streams::destroy_event(cudaEvent_t handle) {
  event(handle);
  events_.erase(handle);
}

Event& Streams::event(cudaEvent_t handle) {
  const auto found = events_.find(handle);
  if (found == events_.end()) fail(cudaErrorInvalidResourceHandle, "not a live event");
  return found->second;
}

const std::shared_ptr<Stream>& Streams::find(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) return default_stream_;
  const auto found = streams_.find(handle);
  if (found == streams_.end()) fail(cudaErrorInvalidResourceHandle, "not a live stream");
  return found->second;
}

Marker Streams::enqueue(cudaStream_t handle, std::function<void()> work, Marker after) {
  return add_task(handle, {std::move(work), {std::move(after)}});
}

Marker Streams::add_task(cudaStream_t handle, Task task) {
  const std::shared_ptr<Stream>& stream = find(handle);
  if (stream->capture) {
    if (stream->capture->invalidated) fail(cudaErrorStreamCaptureInvalidated, kSpoilt);
    if (!task.work) refuse_if_capturing(handle, "a wait");
    stream->capture->tasks.push_back(std::move(task));
    return {};
  }
  const auto follow = [&](const std::shared_ptr<Stream>& other) {
    if (other->blocking && other->capture) {
      other->capture->invalidated = true;
      fail(cudaErrorStreamCaptureImplicit, "the default stream would wait for one that captures");
    }
    if (other->blocking && !other->queue.empty()) task.after.push_back(end_of_queue(other));
  };
  if (stream == default_stream_) {
    for (const auto& entry : streams_) follow(entry.second);
    for (const auto& other : destroyed_) follow(other);
  } else if (stream->blocking) {
    follow(default_stream_);
  }
  stream->queue.push_back(std::move(task));
  return end_of_queue(stream);
}

Marker Streams::end_of(cudaStream_t handle) {
  refuse_if_capturing(handle, "a query");
  return end_of_queue(find(handle));
}

void Streams::begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const std::shared_ptr<Stream>& stream = find(handle);
  if (stream == default_stream_) {
    fail(cudaErrorStreamCaptureUnsupported, "the default stream cannot capture");
  }
  if (stream->capture) fail(cudaErrorIllegalState, "the stream is already capturing");
  stream->capture = Capture{.mode = mode};
}

std::vector<Task> Streams::end_capture(cudaStream_t handle) {
  std::optional<Capture> capture = std::exchange(find(handle)->capture, std::nullopt);
  if (!capture) fail(cudaErrorIllegalState, "the stream is not capturing");
  if (capture->mode != cudaStreamCaptureModeRelaxed &&
      capture->thread != std::this_thread::get_id()) {
    fail(cudaErrorStreamCaptureWrongThread, "another thread began the capture");
  }
  if (capture->invalidated) fail(cudaErrorStreamCaptureInvalidated, kSpoilt);
  return std::move(capture->tasks);
}

void Streams::replay(cudaStream_t handle, const std::vector<Task>& tasks) {
  refuse_if_capturing(handle, "a graph's launch");
  for (const Task& task : tasks) add_task(handle, task);
}

void Streams::refuse_if_capturing(cudaStream_t handle, const char* what, cudaError_t code) {
  std::optional<Capture>& capture = find(handle)->capture;
  if (!capture) return;
  capture->invalidated = true;
  fail(code, what, " cannot be captured");
}

void Streams::refuse_unsafe_call() {
  for (const auto& [handle, stream] : streams_) {
    const std::optional<Capture>& capture = stream->capture;
    if (!capture || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    if (capture->mode == cudaStreamCaptureModeGlobal ||
        capture->thread == std::this_thread::get_id()) {
      refuse_if_capturing(handle, "a call that allocates or waits");
    }
  }
}

bool Streams::is_finished(const Marker& marker) {
  return !marker.stream || marker.stream->finished >= marker.tasks;
}

void Streams::wait(const Marker& marker) {
  while (!is_finished(marker)) {
    Stream& stream = *marker.stream;
    const Task task = std::move(stream.queue.front());
    for (const Marker& earlier : task.after) wait(earlier);
    broken_ = true;
    if (task.work) task.work();
    broken_ = false;
    stream.queue.pop_front();
    ++stream.finished;
    ++tasks_run_;
  }
}

void Streams::wait_for_all() {
  for (const auto& entry : streams_) wait(end_of_queue(entry.second));
  for (const auto& stream : std::exchange(destroyed_, {})) wait(end_of_queue(stream));
  wait(end_of_queue(default_stream_));
}

bool Streams::poll(const Marker& marker) {
  if (is_finished(marker)) return true;
  if (marker.stream->polled < marker.tasks) {
    marker.stream->polled = marker.tasks;
    return false;
  }
  wait(marker);
  return true;
}

}  // namespace takt::emulator
