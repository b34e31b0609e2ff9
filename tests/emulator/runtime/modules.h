#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "machine/device_memory.h"
#include "machine/program.h"
#include "ptx/fat_binary.h"
#include "ptx/syntax.h"
#include "runtime/card.h"

namespace takt::emulator {

// A kernel that is ready to launch.
struct Kernel {
  Program program;
  int architecture = 0;               // of its PTX
  uint32_t registers_per_thread = 0;  // 0 if the program holds no machine code for this card
  uint32_t max_threads = kMaxBlockThreads;
  std::optional<Extent> required_block;
  std::optional<Extent> required_cluster;
  // Set by cudaFuncSetAttribute.
  uint32_t max_dynamic_shared_bytes = 0;
  bool allows_large_clusters = false;
};

// The fat binaries that a program registers at start-up. Each is parsed, and each kernel decoded,
// on first use.
class Modules {
 public:
  Modules(const Card& card, DeviceMemory& memory) : card_(&card), memory_(&memory) {}

  // Returns a handle for the two functions below.
  void* add_module(const void* fat_binary);
  void add_kernel(void* module, const void* host_stub, const char* name);
  void add_variable(void* module, const void* host_shadow, const char* name);

  Kernel& kernel(const void* host_stub);
  // The device address and size of a __device__ or __constant__ variable.
  std::pair<uint64_t, uint64_t> variable(const void* host_shadow);

 private:
  struct Module {
    const void* fat_binary = nullptr;
    ptx::Images images;
    std::optional<ptx::Module> syntax;
    std::map<std::string_view, uint64_t> variable_addresses;
  };
  struct Symbol {
    Module* module = nullptr;
    std::string name;
  };

  const ptx::Module& parse(Module& module) const;
  uint64_t address_of(Module& module, const ptx::Variable& variable);
  Kernel load(const Symbol& symbol);

  const Card* card_;
  DeviceMemory* memory_;
  std::deque<Module> modules_;
  std::map<const void*, Symbol> kernel_symbols_;
  std::map<const void*, Symbol> variable_symbols_;
  std::map<const void*, Kernel> kernels_;
};

}  // namespace takt::emulator
