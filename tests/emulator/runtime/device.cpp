#include "runtime/device.h"

#include <cstdio>
#include <cstdlib>

namespace takt::emulator {
namespace {

// "cudaMalloc" from "cudaError_t cudaMalloc(void**, size_t)".
std::string short_name(std::string_view signature) {
  signature = signature.substr(0, signature.find('('));
  return std::string(signature.substr(signature.find_last_of(" :") + 1));
}

Device* create_device() {
  try {
    return new Device;
  } catch (const Fault& fault) {
    // An error code here would be read as "no GPU", and the run would quietly test nothing.
    std::fprintf(stderr, "takt emulator: %s\n", fault.what());
    std::_Exit(2);
  }
}

}  // namespace

Device& Device::instance() {
  // Never destroyed: a program's static destructors may still call the runtime.
  static Device* const device = create_device();
  return *device;
}

cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

cudaError_t api_call(const std::function<void(Device&)>& body, std::source_location caller) {
  Device& device = Device::instance();
  const std::scoped_lock lock(device.mutex);
  if (device.fatal_fault) return last_error() = device.fatal_fault->code();
  try {
    body(device);
    return cudaSuccess;
  } catch (const Fault& fault) {
    std::fprintf(stderr, "takt emulator: %s: %s\n", short_name(caller.function_name()).c_str(),
                 fault.what());
    if (device.streams.is_broken()) device.fatal_fault = fault;
    return last_error() = fault.code();
  }
}

}  // namespace takt::emulator
