#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

// What kernels ask of the memory system, counted by the emulator. For programs that run on it.
namespace takt::emulator {

struct Buffer {
  std::string name;
  const void* start = nullptr;  // a device pointer
  size_t bytes = 0;
};

// Bytes of global memory requested, as if there were no caches. Lanes of one instruction that name
// the same address count once, as does a multicast. What TMA finds out of bounds does not count.
struct Traffic {
  std::string name;         // of the Buffer; empty for the rest of an allocation
  uint64_t allocation = 0;  // the device address that cudaMalloc gave; 0 for pinned host memory
  uint64_t allocation_bytes = 0;
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;
};

// One side of a load, store, atomic, cp.async, ldmatrix or stmatrix. A transaction is a pass over
// the 32 banks of shared memory, or a 32-byte sector of global memory. Those above the least are
// bank conflicts, or sectors that were not coalesced.
struct AccessCounts {
  int line = 0;  // in the PTX
  std::string text;
  bool is_shared = false;
  bool in_main_loop = false;  // an innermost loop of those that hold an mma or a wgmma
  uint64_t executions = 0;    // by a warp
  uint64_t transactions = 0;
  uint64_t least_transactions = 0;
};

struct BlockCounts {
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;
  uint64_t matrix_instructions = 0;  // mma and wgmma, for each warp
};

struct LaunchCounts {
  std::string kernel;  // demangled
  uint32_t block_threads = 0;
  uint32_t cluster_blocks = 0;
  uint32_t shared_bytes = 0;  // of a block
  std::vector<BlockCounts> blocks;
  std::vector<Traffic> traffic;
  std::vector<AccessCounts> accesses;
};

// Skipping them makes a large model's shapes cheap: no TMA copy moves data, no matrix instruction
// multiplies, and nothing is checked for races. The counts hold unless an address depends on a
// product.
enum class Results : uint8_t { kComputed, kSkipped };

template <class Function>
Function* find_in_emulator(const char* name) {
  void* found = dlsym(RTLD_DEFAULT, name);
  if (found == nullptr) throw std::runtime_error("this needs the emulator: use scripts/emulate");
  return reinterpret_cast<Function*>(found);
}

// Waits for the device, then counts each kernel that runs, in a graph or not. The buffers may not
// overlap.
inline void start_counting(const std::vector<Buffer>& buffers = {},
                           Results results = Results::kComputed) {
  using Start = int(const std::vector<Buffer>*, Results);
  if (find_in_emulator<Start>("cudaEmulatorStartCounting")(&buffers, results) != 0) {
    throw std::runtime_error("the emulator could not start counting");
  }
}

// Waits for the device, and returns the launches in the order in which they ran.
inline std::vector<LaunchCounts> stop_counting() {
  std::vector<LaunchCounts> launches;
  if (find_in_emulator<int(std::vector<LaunchCounts>*)>("cudaEmulatorStopCounting")(&launches) !=
      0) {
    throw std::runtime_error("the emulator could not finish counting");
  }
  return launches;
}

}  // namespace takt::emulator
