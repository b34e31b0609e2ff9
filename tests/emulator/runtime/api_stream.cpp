// The runtime API: streams and events.

#include <cuda_runtime_api.h>

#include "runtime/device.h"

namespace takt::emulator {
namespace {

using Clock = std::chrono::steady_clock;

// Not being ready is no error, so it is neither printed nor kept for cudaGetLastError.
cudaError_t readiness(cudaError_t error, bool ready) {
  return error == cudaSuccess && !ready ? cudaErrorNotReady : error;
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return api_call([&](Device& device) {
    if (flags > cudaStreamNonBlocking) fail(cudaErrorInvalidValue, "unknown flags");
    output(stream) = device.streams.create_stream(flags != cudaStreamNonBlocking);
  });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

// The emulated card has one level of priority.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return api_call([&](Device&) {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = 0;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return api_call([&](Device& device) { device.streams.destroy_stream(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api_call([&](Device& device) { device.streams.wait(device.streams.enqueue(stream, {})); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  bool ready = false;
  const cudaError_t error =
      api_call([&](Device& device) { ready = device.streams.poll(device.streams.end_of(stream)); });
  return readiness(error, ready);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return api_call([&](Device& device) {
    device.streams.enqueue(stream, {}, device.streams.event(event).marker);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return api_call(
      [&](Device& device) { device.streams.enqueue(stream, [=] { function(argument); }); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api_call([&](Device& device) {
    output(event) = device.streams.create_event((flags & cudaEventDisableTiming) == 0);
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api_call([&](Device& device) { device.streams.destroy_event(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return api_call([&](Device& device) {
    device.streams.refuse_if_capturing(stream, "on the emulator, an event", cudaErrorNotSupported);
    Event& recorded = device.streams.event(event);
    recorded.time = std::make_shared<Clock::time_point>();
    recorded.marker =
        device.streams.enqueue(stream, [time = recorded.time] { *time = Clock::now(); });
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api_call([&](Device& device) { device.streams.wait(device.streams.event(event).marker); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  bool ready = false;
  const cudaError_t error = api_call(
      [&](Device& device) { ready = device.streams.poll(device.streams.event(event).marker); });
  return readiness(error, ready);
}

// The time that the host took to emulate the work, which says nothing about a card.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  bool ready = false;
  const cudaError_t error = api_call([&](Device& device) {
    const Event& first = device.streams.event(start);
    const Event& second = device.streams.event(end);
    if (!first.timed || !second.timed || !first.time || !second.time) {
      fail(cudaErrorInvalidResourceHandle, "both events must be timed and recorded");
    }
    ready = Streams::is_finished(first.marker) && Streams::is_finished(second.marker);
    if (!ready) return;
    output(milliseconds) =
        std::chrono::duration<float, std::milli>(*second.time - *first.time).count();
  });
  return readiness(error, ready);
}

}  // extern "C"
}  // namespace takt::emulator
