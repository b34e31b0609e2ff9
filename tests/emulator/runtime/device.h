#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <source_location>
#include <string>
#include <vector>

#include "fault.h"
#include "machine/scheduler.h"
#include "runtime/card.h"
#include "runtime/graphs.h"
#include "runtime/modules.h"
#include "runtime/mutation.h"
#include "runtime/streams.h"

namespace takt::emulator {

// An emulated GPU. A caller holds its mutex for a whole API call, the kernels that the call waits
// for included. Devices share nothing: not memory, pinned or not, nor streams, nor a kernel's
// attributes.
struct Device {
  static const std::vector<Device*>& all();
  // The one that this thread last gave to cudaSetDevice.
  static Device*& current();

  const int ordinal;
  std::recursive_mutex mutex;
  const Card card = Card::from_environment();
  DeviceMemory memory{card.memory_bytes, ordinal};
  Scheduler scheduler{memory};
  Modules modules{card, memory};
  Streams streams{ordinal};
  Graphs graphs;
  Mutations mutations;
  std::shared_ptr<Tally> tally;  // null unless the program is counting
  bool skips_products = false;
  std::optional<uint64_t> after_last_kernel;  // Streams::tasks_run() once it had ended
  std::map<std::string, uint64_t> calls;      // by the function's name
  std::optional<Fault> fatal_fault;           // every later call returns its code
};

// The error that cudaGetLastError returns on this thread.
cudaError_t& last_error();

// Runs the body of an API function. A Fault becomes its code, and a line on standard error.
cudaError_t api_call(const std::function<void(Device&)>& body,
                     std::source_location caller = std::source_location::current());

// An output argument.
template <class T>
T& output(T* pointer) {
  if (pointer == nullptr) fail(cudaErrorInvalidValue, "a null pointer for the result");
  return *pointer;
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

inline void* pointer_to(uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): never followed
}

}  // namespace takt::emulator
