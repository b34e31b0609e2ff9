#include "src/backend/cuda/device.h"

namespace takt::cuda {
namespace {

constexpr int32_t kMinimumCapability = 80;  // the first with bf16 tensor cores and cp.async

std::string release_name(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// The runtime gives one error for a missing driver and for an old one.
Status explain_insufficient_driver() {
  int version = 0;
  TAKT_RETURN_IF_ERROR(check(cudaDriverGetVersion(&version), "cudaDriverGetVersion"));
  if (version == 0) return unavailable("no NVIDIA driver was found");
  return unavailable("the NVIDIA driver is too old: it supports CUDA " + release_name(version) +
                     ", and this build needs CUDA " + release_name(CUDART_VERSION / 1000 * 1000));
}

}  // namespace

Status check(cudaError_t error, std::string_view what) {
  if (error == cudaSuccess) return {};
  return internal_error(std::string(what) + " failed: " + cudaGetErrorString(error) + " (" +
                        cudaGetErrorName(error) + ")");
}

Result<DeviceInfo> query_device(int32_t ordinal) {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) return explain_insufficient_driver();
  if (error == cudaErrorNoDevice || (error == cudaSuccess && count == 0)) {
    return unavailable("no NVIDIA GPU is visible (see CUDA_VISIBLE_DEVICES)");
  }
  if (error != cudaSuccess) return unavailable(check(error, "cudaGetDeviceCount").message());

  cudaDeviceProp properties{};
  TAKT_RETURN_IF_ERROR(
      check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties"));
  DeviceInfo info{.name = properties.name,
                  .capability = (10 * properties.major) + properties.minor,
                  .multiprocessors = properties.multiProcessorCount,
                  .visible = count};
  if (info.capability < kMinimumCapability) {
    return unavailable(info.name + " is sm_" + std::to_string(info.capability) + ", and sm_" +
                       std::to_string(kMinimumCapability) + " or later is needed");
  }
  return info;
}

Result<MemoryInfo> query_memory() {
  size_t free = 0;
  size_t total = 0;
  TAKT_RETURN_IF_ERROR(check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo"));
  return MemoryInfo{.free_bytes = static_cast<int64_t>(free),
                    .total_bytes = static_cast<int64_t>(total)};
}

std::string mebibytes(int64_t bytes) { return std::to_string(bytes >> 20) + " MiB"; }

Result<DeviceMemory> allocate_device(int64_t bytes, std::string_view purpose) {
  void* pointer = nullptr;
  const cudaError_t error = cudaMalloc(&pointer, bytes);
  if (error == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // or the next launch would report it again
    TAKT_ASSIGN_OR_RETURN(const MemoryInfo memory, query_memory());
    return resource_exhausted("out of GPU memory for " + std::string(purpose) + ": " +
                              mebibytes(bytes) + " are needed, and " +
                              mebibytes(memory.free_bytes) + " of " +
                              mebibytes(memory.total_bytes) + " are free");
  }
  TAKT_RETURN_IF_ERROR(check(error, "cudaMalloc for " + std::string(purpose)));
  return DeviceMemory(pointer);
}

Result<DeviceMemory> allocate_zeroed(int64_t bytes, std::string_view purpose, cudaStream_t stream) {
  TAKT_ASSIGN_OR_RETURN(DeviceMemory memory, allocate_device(bytes, purpose));
  TAKT_RETURN_IF_ERROR(check(cudaMemsetAsync(memory.get(), 0, bytes, stream), "cudaMemsetAsync"));
  return memory;
}

Result<PinnedMemory> allocate_pinned(int64_t bytes, std::string_view purpose) {
  void* pointer = nullptr;
  TAKT_RETURN_IF_ERROR(
      check(cudaMallocHost(&pointer, bytes), "cudaMallocHost for " + std::string(purpose)));
  return PinnedMemory(pointer);
}

Result<StreamHandle> make_stream() {
  cudaStream_t stream = nullptr;
  TAKT_RETURN_IF_ERROR(
      check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate"));
  return StreamHandle(stream);
}

Result<EventHandle> make_event() {
  cudaEvent_t event = nullptr;
  TAKT_RETURN_IF_ERROR(
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate"));
  return EventHandle(event);
}

Status upload_async(void* device, const void* host, int64_t bytes, cudaStream_t stream) {
  return check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream),
               "a copy to the GPU");
}

Status download_async(void* host, const void* device, int64_t bytes, cudaStream_t stream) {
  return check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream),
               "a copy from the GPU");
}

Status synchronise(cudaStream_t stream) {
  return check(cudaStreamSynchronize(stream), "work on the GPU");
}

}  // namespace takt::cuda
