#include "runtime/modules.h"

#include <algorithm>

#include "fault.h"
#include "isa/kernel.h"

namespace takt::emulator {
namespace {

std::optional<Extent> find_extent(const ptx::Function& function, std::string_view directive) {
  const auto found = function.directives.find(directive);
  if (found == function.directives.end()) return std::nullopt;
  Extent extent{1, 1, 1};
  std::copy_n(found->second.begin(), std::min(found->second.size(), extent.size()), extent.begin());
  return extent;
}

// Each quarter of a multiprocessor hands its warps registers in units of 8 a thread.
uint32_t threads_that_fit(uint32_t registers_per_thread) {
  if (registers_per_thread == 0) return kMaxBlockThreads;
  constexpr uint32_t kQuarters = 4;
  const auto warp_registers = static_cast<uint32_t>(round_up(registers_per_thread, 8)) * kWarpSize;
  return kMultiprocessorRegisters / kQuarters / warp_registers * kQuarters * kWarpSize;
}

}  // namespace

void* Modules::add_module(const void* fat_binary) {
  return &modules_.emplace_back(Module{.fat_binary = fat_binary});
}

void Modules::add_kernel(void* module, const void* host_stub, const char* name) {
  kernel_symbols_.try_emplace(host_stub, Symbol{static_cast<Module*>(module), name});
}

void Modules::add_variable(void* module, const void* host_shadow, const char* name) {
  variable_symbols_.try_emplace(host_shadow, Symbol{static_cast<Module*>(module), name});
}

const ptx::Module& Modules::parse(Module& module) const {
  if (!module.syntax) {
    module.images = ptx::select_images(module.fat_binary, card_->capability);
    module.syntax = ptx::parse_module(module.images.ptx);
  }
  return *module.syntax;
}

uint64_t Modules::address_of(Module& module, const ptx::Variable& variable) {
  const auto known = module.variable_addresses.find(variable.name);
  if (known != module.variable_addresses.end()) return known->second;
  const uint64_t bytes = bytes_of(variable);
  if (bytes == 0) unsupported("the external variable ", variable.name);
  const uint64_t address = memory_->allocate(bytes, std::max(alignment_of(variable), 256U));
  memory_->fill(address, 0, bytes);
  const uint64_t element_bytes = bytes / variable.elements;
  uint64_t next = address;
  for (const ptx::Operand& element : ptx::parse_initializer(variable.initializer)) {
    if (element.kind == ptx::Operand::Kind::kName) {
      unsupported("an address in the initializer of ", variable.name);
    }
    std::memcpy(memory_->translate(next, element_bytes), &element.value, element_bytes);
    next += element_bytes;
  }
  return module.variable_addresses[variable.name] = address;
}

Kernel Modules::load(const Symbol& symbol) {
  Module& module = *symbol.module;
  const ptx::Module& syntax = parse(module);
  const auto found = syntax.functions.find(symbol.name);
  if (found == syntax.functions.end()) {
    fail(cudaErrorInvalidDeviceFunction, "the PTX has no kernel ", symbol.name);
  }
  const ptx::Function& function = found->second;
  const auto resolve = [&](const ptx::Variable& variable) { return address_of(module, variable); };
  Kernel kernel{.program = decode_kernel(syntax, function, resolve),
                .architecture = module.images.architecture,
                .registers_per_thread = ptx::register_count(module.images.cubin, symbol.name),
                .required_block = find_extent(function, ".reqntid"),
                .required_cluster = find_extent(function, ".reqnctapercluster")};
  const uint64_t bound =
      volume(find_extent(function, ".maxntid").value_or(Extent{kMaxBlockThreads, 1, 1}));
  kernel.max_threads = std::min({kMaxBlockThreads, static_cast<uint32_t>(bound),
                                 threads_that_fit(kernel.registers_per_thread)});
  kernel.max_dynamic_shared_bytes =
      kDefaultSharedBytes - std::min(kDefaultSharedBytes, kernel.program.static_shared_bytes);
  return kernel;
}

Kernel& Modules::kernel(const void* host_stub) {
  if (const auto loaded = kernels_.find(host_stub); loaded != kernels_.end()) return loaded->second;
  const auto symbol = kernel_symbols_.find(host_stub);
  if (symbol == kernel_symbols_.end()) fail(cudaErrorInvalidDeviceFunction, "not a kernel");
  return kernels_.emplace(host_stub, load(symbol->second)).first->second;
}

std::pair<uint64_t, uint64_t> Modules::variable(const void* host_shadow) {
  const auto symbol = variable_symbols_.find(host_shadow);
  if (symbol == variable_symbols_.end()) fail(cudaErrorInvalidSymbol, "not a device variable");
  Module& module = *symbol->second.module;
  const auto& variables = parse(module).variables;
  const auto found = variables.find(symbol->second.name);
  if (found == variables.end())
    fail(cudaErrorInvalidSymbol, "the PTX has no ", symbol->second.name);
  return {address_of(module, found->second), bytes_of(found->second)};
}

}  // namespace takt::emulator
