// The runtime API: errors.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <utility>

#include "runtime/device.h"

namespace takt::emulator {
namespace {

struct ErrorText {
  cudaError_t code;
  const char* name;
  const char* description;
};

#define TAKT_ERROR(code, description) \
  ErrorText { code, #code, description }
// The codes that the emulator returns, and those that programs commonly make up themselves.
constexpr std::array kErrors = {
    TAKT_ERROR(cudaSuccess, "no error"),
    TAKT_ERROR(cudaErrorInvalidValue, "invalid argument"),
    TAKT_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    TAKT_ERROR(cudaErrorInitializationError, "initialization error"),
    TAKT_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    TAKT_ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    TAKT_ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
    TAKT_ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    TAKT_ERROR(cudaErrorInsufficientDriver, "the driver is older than the runtime"),
    TAKT_ERROR(cudaErrorMissingConfiguration, "kernel launch was not configured"),
    TAKT_ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
    TAKT_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    TAKT_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    TAKT_ERROR(cudaErrorInvalidKernelImage, "device kernel image is invalid"),
    TAKT_ERROR(cudaErrorNoKernelImageForDevice, "no kernel image is available for the device"),
    TAKT_ERROR(cudaErrorInvalidPtx, "the emulator cannot run this PTX"),
    TAKT_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    TAKT_ERROR(cudaErrorSymbolNotFound, "named symbol not found"),
    TAKT_ERROR(cudaErrorNotReady, "device not ready"),
    TAKT_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    TAKT_ERROR(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    TAKT_ERROR(cudaErrorLaunchTimeout, "the launch timed out and was terminated"),
    TAKT_ERROR(cudaErrorAssert, "device-side assert triggered"),
    TAKT_ERROR(cudaErrorHostMemoryAlreadyRegistered, "the memory range is already mapped"),
    TAKT_ERROR(cudaErrorHostMemoryNotRegistered, "the pointer is not in a registered range"),
    TAKT_ERROR(cudaErrorIllegalInstruction, "an illegal instruction was encountered"),
    TAKT_ERROR(cudaErrorMisalignedAddress, "misaligned address"),
    TAKT_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    TAKT_ERROR(cudaErrorNotSupported, "operation not supported"),
    TAKT_ERROR(cudaErrorSystemDriverMismatch, "the driver and its kernel module do not match"),
    TAKT_ERROR(cudaErrorInvalidClusterSize, "invalid cluster size"),
    TAKT_ERROR(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    TAKT_ERROR(cudaErrorStreamCaptureUnsupported, "not permitted when the stream is capturing"),
    TAKT_ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error spoilt the capture"),
    TAKT_ERROR(cudaErrorStreamCaptureImplicit, "the default stream would depend on a capture"),
    TAKT_ERROR(cudaErrorStreamCaptureWrongThread, "the capture belongs to another thread"),
    TAKT_ERROR(cudaErrorUnknown, "unknown error"),
};
#undef TAKT_ERROR

ErrorText text_of(cudaError_t code) {
  const auto* found = std::ranges::find(kErrors, code, &ErrorText::code);
  if (found != kErrors.end()) return *found;
  return {code, "unrecognized error code", "unrecognized error code"};
}

// It never changes once set, so the pointer stays good after the lock is gone.
const Fault* fatal_fault() {
  Device& device = (*Device::current());
  const std::scoped_lock lock(device.mutex);
  return device.fatal_fault ? &*device.fatal_fault : nullptr;
}

}  // namespace

extern "C" {

cudaError_t cudaPeekAtLastError() {
  const Fault* fault = fatal_fault();
  return fault != nullptr ? fault->code() : last_error();
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  last_error() = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }

// A kernel's fault is described in full, so that it reaches the program's own error message.
const char* cudaGetErrorString(cudaError_t error) {
  const Fault* fault = fatal_fault();
  return fault != nullptr && fault->code() == error ? fault->what() : text_of(error).description;
}

}  // extern "C"
}  // namespace takt::emulator
