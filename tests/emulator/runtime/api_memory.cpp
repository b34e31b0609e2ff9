// The runtime API: allocation, copies and fills.

#include <cuda_runtime_api.h>

#include <cstdlib>

#include "runtime/device.h"

namespace takt::emulator {
namespace {

constexpr size_t kHostPageBytes = 4096;

// One side of a copy of `rows` rows.
struct Rows {
  uint64_t address = 0;
  uint64_t pitch = 0;
};

struct Copy {
  Rows to;
  Rows from;
  uint64_t row_bytes = 0;
  uint64_t rows = 1;
  cudaMemcpyKind kind = cudaMemcpyDefault;

  [[nodiscard]] uint64_t bytes_of(const Rows& side) const {
    return ((rows - 1) * side.pitch) + row_bytes;
  }
};

enum class Residence : uint8_t { kDevice, kPinned, kPageable };

// A bad range given to a call fails that call, unlike a bad access by a kernel.
void check_range(const Device& device, uint64_t address, uint64_t bytes) {
  try {
    device.memory.check(address, bytes);
  } catch (const Fault& fault) {
    fail(cudaErrorInvalidValue, fault.what());
  }
}

Residence residence_of(const Device& device, uint64_t address, uint64_t bytes) {
  if (address == 0) fail(cudaErrorInvalidValue, "a null pointer");
  const bool on_device = DeviceMemory::is_device_address(address);
  if (!on_device && !device.memory.is_pinned(address, 1)) return Residence::kPageable;
  check_range(device, address, bytes);
  return on_device ? Residence::kDevice : Residence::kPinned;
}

void check_direction(cudaMemcpyKind kind, Residence to, Residence from) {
  // The kinds count in binary: 2 for a source on the device, 1 for a destination there.
  const int actual = (from == Residence::kDevice ? 2 : 0) + (to == Residence::kDevice ? 1 : 0);
  if (kind != cudaMemcpyDefault && kind != actual) {
    fail(cudaErrorInvalidValue, "the kind of the copy does not match where its pointers point");
  }
}

void copy_rows(const Copy& copy, std::byte* to, const std::byte* from) {
  for (uint64_t row = 0; row < copy.rows; ++row) {
    std::memcpy(to + (row * copy.to.pitch), from + (row * copy.from.pitch), copy.row_bytes);
  }
}

// As CUDA documents: a pageable source is staged before the call returns, and a pageable
// destination is filled by then. Even a synchronous call waits only if pinned memory takes part.
void start_copy(Device& device, const Copy& copy, cudaStream_t stream, bool synchronous) {
  if (copy.row_bytes == 0 || copy.rows == 0) return;
  if (copy.to.pitch < copy.row_bytes || copy.from.pitch < copy.row_bytes) {
    fail(cudaErrorInvalidPitchValue, "a pitch is less than the width");
  }
  const Residence to = residence_of(device, copy.to.address, copy.bytes_of(copy.to));
  const Residence from = residence_of(device, copy.from.address, copy.bytes_of(copy.from));
  check_direction(copy.kind, to, from);
  if (to == Residence::kPageable || from == Residence::kPageable) {
    device.streams.refuse_if_capturing(stream, "on the emulator, a copy of pageable memory",
                                       cudaErrorNotSupported);
  }
  std::vector<std::byte> staged;
  if (from == Residence::kPageable) {
    if (synchronous) device.streams.wait(device.streams.enqueue(stream, {}));
    const auto* source = static_cast<const std::byte*>(pointer_to(copy.from.address));
    staged.assign(source, source + copy.bytes_of(copy.from));
  }
  const Marker done =
      device.streams.enqueue(stream, [&device, copy, to, image = std::move(staged)] {
        const auto translate = [&](const Rows& side) {
          return device.memory.translate(side.address, copy.bytes_of(side));
        };
        copy_rows(copy,
                  to == Residence::kPageable ? static_cast<std::byte*>(pointer_to(copy.to.address))
                                             : translate(copy.to),
                  image.empty() ? translate(copy.from) : image.data());
      });
  const bool uses_pinned = to == Residence::kPinned || from == Residence::kPinned;
  const bool on_host = to != Residence::kDevice && from != Residence::kDevice;
  if (to == Residence::kPageable || on_host || (synchronous && uses_pinned))
    device.streams.wait(done);
}

Copy linear(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return {{address_of(to), bytes}, {address_of(from), bytes}, bytes, 1, kind};
}

void start_fill(Device& device, void* pointer, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return;
  check_range(device, address_of(pointer), bytes);
  device.streams.enqueue(stream,
                         [=, &device] { device.memory.fill(address_of(pointer), value, bytes); });
}

void* in_variable(Device& device, const void* symbol, size_t offset) {
  return pointer_to(device.modules.variable(symbol).first + offset);
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return api_call([&](Device& device) {
    void*& result = output(pointer);
    result = bytes == 0 ? nullptr : pointer_to(device.memory.allocate(bytes));
  });
}

cudaError_t cudaFree(void* pointer) {
  return api_call([&](Device& device) {
    if (pointer == nullptr) return;
    device.streams.wait_for_all();
    device.memory.release(address_of(pointer));
  });
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return api_call([&](Device& device) {
    output(pointer) = nullptr;
    if (bytes == 0) return;
    if (posix_memalign(pointer, kHostPageBytes, bytes) != 0) {
      fail(cudaErrorMemoryAllocation, "cannot pin ", bytes, " bytes");
    }
    std::memset(*pointer, kPoison, bytes);
    device.memory.pin(*pointer, bytes);
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault);
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  return api_call([&](Device& device) {
    if (pointer == nullptr || bytes == 0) fail(cudaErrorInvalidValue, "an empty range");
    device.memory.pin(pointer, bytes);
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return api_call([&](Device& device) {
    device.streams.wait_for_all();
    device.memory.unpin(pointer);
  });
}

cudaError_t cudaFreeHost(void* pointer) {
  return api_call([&](Device& device) {
    if (pointer == nullptr) return;
    device.streams.wait_for_all();
    device.memory.unpin(pointer);
    std::free(pointer);
  });
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  return api_call([&](Device& device) {
    if (!device.memory.is_pinned(address_of(on_host), 1)) fail(cudaErrorInvalidValue, "not pinned");
    output(on_device) = on_host;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return api_call([&](Device& device) {
    output(free) = device.memory.free_bytes();
    output(total) = device.card.memory_bytes;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return api_call([&](Device& device) {
    const Residence residence = residence_of(device, address_of(pointer), 1);
    cudaPointerAttributes& out = output(attributes) = {};
    if (residence == Residence::kPageable) return;
    out.type = residence == Residence::kDevice ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    out.devicePointer = const_cast<void*>(pointer);
    if (residence == Residence::kPinned) out.hostPointer = out.devicePointer;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return api_call(
      [&](Device& device) { start_copy(device, linear(to, from, bytes, kind), nullptr, true); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return api_call(
      [&](Device& device) { start_copy(device, linear(to, from, bytes, kind), stream, false); });
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  const Copy copy{{address_of(to), to_pitch}, {address_of(from), from_pitch}, width, height, kind};
  return api_call([&](Device& device) { start_copy(device, copy, nullptr, true); });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  const Copy copy{{address_of(to), to_pitch}, {address_of(from), from_pitch}, width, height, kind};
  return api_call([&](Device& device) { start_copy(device, copy, stream, false); });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return api_call([&](Device& device) {
    start_copy(device, linear(in_variable(device, symbol, offset), from, bytes, kind), nullptr,
               true);
  });
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  return api_call([&](Device& device) {
    start_copy(device, linear(to, in_variable(device, symbol, offset), bytes, kind), nullptr, true);
  });
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return api_call([&](Device& device) { output(pointer) = in_variable(device, symbol, 0); });
}

// It is asynchronous for device memory, whatever its name suggests.
cudaError_t cudaMemset(void* pointer, int value, size_t bytes) {
  return api_call([&](Device& device) {
    start_fill(device, pointer, value, bytes, nullptr);
    if (device.memory.is_pinned(address_of(pointer), 1)) {
      device.streams.wait(device.streams.end_of(nullptr));
    }
  });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  return api_call([&](Device& device) { start_fill(device, pointer, value, bytes, stream); });
}

}  // extern "C"
}  // namespace takt::emulator
