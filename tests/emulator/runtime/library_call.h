#pragma once

#include <driver_types.h>

#include <cstddef>
#include <functional>
#include <vector>

namespace takt::emulator {

struct DeviceRange {
  const void* start = nullptr;
  size_t bytes = 0;
};

// For stand-ins of CUDA libraries. Runs `work` in stream order with the host memory behind each
// range. A range outside its allocation is then a kernel fault, as it would be in the library.
cudaError_t enqueue_library_call(cudaStream_t stream, const char* name,
                                 std::vector<DeviceRange> ranges,
                                 std::function<void(const std::vector<std::byte*>&)> work);

}  // namespace takt::emulator
