// The runtime API: the device, and the driver functions reached through it.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "machine/tensor_map.h"
#include "runtime/device.h"

namespace takt::emulator {
namespace {

void check_ordinal(int device) {
  if (device < 0 || device >= std::ssize(Device::all()))
    fail(cudaErrorInvalidDevice, "there is no device ", device);
}

CUresult encode_tiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* address,
                      const cuuint64_t* extents, const cuuint64_t* stride_bytes,
                      const cuuint32_t* box, const cuuint32_t* element_strides,
                      CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                      CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  const cudaError_t runtime_error = last_error();  // which a driver call leaves alone
  const cudaError_t error = api_call([&](Device& device) {
    if (!device.card.is_hopper()) fail(cudaErrorNotSupported, "tensor maps need capability 9.0");
    if (out == nullptr || address_of(out) % 64 != 0) {
      fail(cudaErrorInvalidValue, "tensorMap must be aligned to 64 bytes");
    }
    const TensorMap map =
        encode_tensor_map({type, rank, address_of(address), extents, stride_bytes, box,
                           element_strides, interleave, swizzle, promotion, fill});
    *out = {};
    std::memcpy(out->opaque, &map, sizeof(map));
  });
  last_error() = runtime_error;
  return static_cast<CUresult>(error);  // the two enumerations agree on these codes
}
static_assert(std::is_same_v<decltype(encode_tiled), decltype(cuTensorMapEncodeTiled)>);

}  // namespace

extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  return api_call([&](Device&) { output(version) = CUDA_VERSION; });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return api_call([&](Device&) { output(version) = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return api_call([&](Device& device) { output(count) = device.card.count; });
}

cudaError_t cudaGetDevice(int* ordinal) {
  return api_call([&](Device& device) { output(ordinal) = device.ordinal; });
}

cudaError_t cudaSetDevice(int ordinal) {
  return api_call([&](Device&) {
    check_ordinal(ordinal);
    Device::current() = Device::all()[ordinal];
  });
}

// The flags say how the host waits, and here it never does.
cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return api_call([&](Device&) {
    if ((flags & ~cudaDeviceMask) != 0) fail(cudaErrorInvalidValue, "unknown flags");
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return api_call([&](Device& device) {
    check_ordinal(ordinal);
    output(properties) = device.card.properties();
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return api_call([&](Device& device) {
    check_ordinal(ordinal);
    const std::optional<int> found = device.card.attribute(attribute);
    if (!found) fail(cudaErrorNotSupported, "attribute ", attribute, " is not emulated");
    output(value) = *found;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return api_call([](Device& device) { device.streams.wait_for_all(); });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  return api_call([&](Device&) {
    constexpr unsigned kFirstVersionWithTensorMaps = 12000;
    if (version > CUDA_VERSION) fail(cudaErrorInvalidValue, "the driver is older than ", version);
    cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSuccess;
    if (std::string_view(symbol) != "cuTensorMapEncodeTiled") {
      found = cudaDriverEntryPointSymbolNotFound;
    } else if (version < kFirstVersionWithTensorMaps) {
      found = cudaDriverEntryPointVersionNotSufficent;
    }
    output(function) =
        found == cudaDriverEntryPointSuccess ? reinterpret_cast<void*>(encode_tiled) : nullptr;
    if (result != nullptr) *result = found;
  });
}

}  // extern "C"
}  // namespace takt::emulator
