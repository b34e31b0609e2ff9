// The runtime API: stream capture and graphs.

#include <cuda_runtime_api.h>

#include "runtime/device.h"

namespace takt::emulator {

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return api_call([&](Device& device) { device.streams.begin_capture(stream, mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return api_call([&](Device& device) {
    output(graph) = nullptr;
    *graph = device.graphs.add<cudaGraph_t>(
        std::make_shared<const std::vector<Task>>(device.streams.end_capture(stream)));
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  return api_call([&](Device& device) {
    if (flags != 0) fail(cudaErrorNotSupported, "flags are not emulated");
    output(executable) = device.graphs.add<cudaGraphExec_t>(device.graphs.find(graph));
  });
}

// There is nothing to upload, but the handles are checked.
cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  return api_call([&](Device& device) {
    device.graphs.find(executable);
    device.streams.enqueue(stream, {});
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return api_call(
      [&](Device& device) { device.streams.replay(stream, *device.graphs.find(executable)); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return api_call([&](Device& device) { device.graphs.destroy(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return api_call([&](Device& device) { device.graphs.destroy(executable); });
}

}  // extern "C"
}  // namespace takt::emulator
