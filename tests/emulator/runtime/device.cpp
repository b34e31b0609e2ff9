#include "runtime/device.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

namespace takt::emulator {
namespace {

// "cudaMalloc" from "cudaError_t cudaMalloc(void**, size_t)".
std::string short_name(std::string_view signature) {
  signature = signature.substr(0, signature.find('('));
  return std::string(signature.substr(signature.find_last_of(" :") + 1));
}

// What a capture forbids, unless it is relaxed.
constexpr auto kUnsafeCalls = std::to_array<std::string_view>(
    {"cudaMalloc", "cudaFree", "cudaHostAlloc", "cudaFreeHost", "cudaHostRegister",
     "cudaHostUnregister", "cudaMemcpy", "cudaDeviceSynchronize", "cudaStreamSynchronize",
     "cudaEventSynchronize", "cudaEventQuery"});

std::vector<Device*>* create_devices() {
  try {
    settings_from_environment();
    auto* devices = new std::vector<Device*>;
    for (int ordinal = 0; ordinal < Card::from_environment().count; ++ordinal) {
      devices->push_back(new Device{.ordinal = ordinal});
    }
    return devices;
  } catch (const Fault& fault) {
    // An error code here would be read as "no GPU", and the run would quietly test nothing.
    std::fprintf(stderr, "takt emulator: %s\n", fault.what());
    std::_Exit(2);
  }
}

}  // namespace

const std::vector<Device*>& Device::all() {
  // Never destroyed: a program's static destructors may still call the runtime.
  static const std::vector<Device*>* const devices = create_devices();
  return *devices;
}

Device*& Device::current() {
  thread_local Device* device = all().front();
  return device;
}

cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

cudaError_t api_call(const std::function<void(Device&)>& body, std::source_location caller) {
  Device& device = *Device::current();
  const std::scoped_lock lock(device.mutex);
  if (device.fatal_fault) return last_error() = device.fatal_fault->code();
  const std::string name = short_name(caller.function_name());
  ++device.calls[name];
  try {
    if (std::ranges::count(kUnsafeCalls, name) > 0) device.streams.refuse_unsafe_call();
    body(device);
    return cudaSuccess;
  } catch (const Fault& fault) {
    std::fprintf(stderr, "takt emulator: %s: %s\n", name.c_str(), fault.what());
    if (device.streams.is_broken()) device.fatal_fault = fault;
    return last_error() = fault.code();
  }
}

// For tests: how often the runtime's function of this name has been called, or any if it is null.
extern "C" uint64_t cudaEmulatorCallCount(const char* name) {
  Device& device = *Device::current();
  const std::scoped_lock lock(device.mutex);
  uint64_t total = 0;
  for (const auto& [called, count] : device.calls) {
    if (name == nullptr || called == name) total += count;
  }
  return total;
}

}  // namespace takt::emulator
