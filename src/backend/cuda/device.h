#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "takt/core/status.h"

namespace takt::cuda {

// `what` is the call or the kernel, for the message.
Status check(cudaError_t error, std::string_view what);

// sm_90a code runs on no other architecture, not even a later one.
inline constexpr int32_t kHopperCapability = 90;

struct DeviceInfo {
  std::string name;
  int32_t capability = 0;  // 90 for sm_90
  int32_t multiprocessors = 0;
  int32_t visible = 0;  // how many GPUs there are

  bool is_emulated() const { return name.starts_with("Emulated "); }
};

// `ordinal` counts the visible GPUs.
Result<DeviceInfo> query_device(int32_t ordinal = 0);

struct MemoryInfo {
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

Result<MemoryInfo> query_memory();

std::string mebibytes(int64_t bytes);

// Releasing fails only after a fault, which has been reported by then.
template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

using DeviceMemory = std::unique_ptr<void, Releaser<cudaFree>>;
using PinnedMemory = std::unique_ptr<void, Releaser<cudaFreeHost>>;
using StreamHandle = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using GraphHandle = std::unique_ptr<CUgraphExec_st, Releaser<cudaGraphExecDestroy>>;
using EventHandle = std::unique_ptr<CUevent_st, Releaser<cudaEventDestroy>>;

template <typename T, typename Release>
T* as(const std::unique_ptr<void, Release>& memory) {
  return static_cast<T*>(memory.get());
}

// `purpose` names the memory in an error.
Result<DeviceMemory> allocate_device(int64_t bytes, std::string_view purpose);
Result<DeviceMemory> allocate_zeroed(int64_t bytes, std::string_view purpose, cudaStream_t stream);
Result<PinnedMemory> allocate_pinned(int64_t bytes, std::string_view purpose);

Result<StreamHandle> make_stream();
Result<EventHandle> make_event();

Status upload_async(void* device, const void* host, int64_t bytes, cudaStream_t stream);
Status download_async(void* host, const void* device, int64_t bytes, cudaStream_t stream);
Status synchronise(cudaStream_t stream);

}  // namespace takt::cuda
