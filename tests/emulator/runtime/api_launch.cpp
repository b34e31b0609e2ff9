// The runtime API: kernels, and the entry points that nvcc's generated code calls.

#include <cuda_runtime_api.h>

#include <cstdlib>

#include "runtime/device.h"
#include "runtime/launch_rules.h"

namespace takt::emulator {
namespace {

// For tests of what a program does about a kernel that faults.
bool is_broken_on_purpose(const Kernel& kernel) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): read once
  static const char* const part = std::getenv("TAKT_EMULATOR_BROKEN_KERNELS");
  return part != nullptr && *part != '\0' && kernel.program.name.find(part) != std::string::npos;
}

void try_mutants(Device& device, Program& program, Launch launch) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it meanwhile
  const char* report_path = std::getenv("TAKT_EMULATOR_MUTANTS");
  if (report_path == nullptr || *report_path == '\0') return;
  launch.settings.deadlock_rounds = 256;  // many mutants deadlock, and each would take 0.1 s
  const std::string circumstances =
      text(volume(launch.cluster), volume(launch.block) > kWarpSize ? " warps " : " warp ",
           launch.follows_kernel ? "early " : "");
  device.mutations.try_all(report_path, program, circumstances,
                           [&] { device.scheduler.run(launch, nullptr); });
}

void run_kernel(Device& device, Program& program, Launch launch) {
  launch.settings = settings_from_environment();
  launch.settings.skips_products = device.skips_products;
  if (device.skips_products) launch.settings.finds_races = false;
  launch.follows_kernel = device.after_last_kernel == device.streams.tasks_run();
  try_mutants(device, program, launch);
  device.scheduler.run(launch, device.tally.get());
  device.after_last_kernel = device.streams.tasks_run() + 1;
}

// The arguments are copied now, as CUDA does.
void start_kernel(Device& device, const cudaLaunchConfig_t& config, const void* function,
                  void** arguments) {
  Kernel& kernel = device.modules.kernel(function);
  Launch launch = configure_launch(device.card, kernel, config);
  launch.parameters.resize(kernel.program.parameter_bytes, std::byte{kPoison});
  for (const Parameter& parameter : kernel.program.parameters) {
    std::memcpy(&launch.parameters[parameter.offset], *arguments++, parameter.bytes);
  }
  if (is_broken_on_purpose(kernel)) {
    device.streams.enqueue(config.stream, [name = kernel.program.name] {
      fail(cudaErrorLaunchFailure, name, " is broken by TAKT_EMULATOR_BROKEN_KERNELS");
    });
  }
  device.streams.enqueue(config.stream, [&device, &kernel, ready = std::move(launch)] {
    run_kernel(device, kernel.program, ready);
  });
}

void set_max_dynamic_shared(const Card& card, Kernel& kernel, int bytes) {
  const uint32_t most = card.max_block_shared_bytes() - kernel.program.static_shared_bytes;
  if (bytes < 0 || static_cast<uint32_t>(bytes) > most) {
    fail(cudaErrorInvalidValue, kernel.program.name, ": ", bytes,
         " bytes of dynamic shared memory, and the card has room for ", most);
  }
  kernel.max_dynamic_shared_bytes = static_cast<uint32_t>(bytes);
}

// The handle of a fat binary is its module on each device.
template <class Register>
void register_everywhere(void** modules, const Register& with) {
  for (Device* device : Device::all()) {
    const std::scoped_lock lock(device->mutex);
    with(device->modules, modules[device->ordinal]);
  }
}

// The <<<...>>> of launches whose arguments are still being evaluated.
std::vector<cudaLaunchConfig_t>& pending_configurations() {
  thread_local std::vector<cudaLaunchConfig_t> configurations;
  return configurations;
}

}  // namespace

extern "C" {

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  return api_call([&](Device& device) { start_kernel(device, *config, function, arguments); });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream};
  return api_call([&](Device& device) { start_kernel(device, config, function, arguments); });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return api_call([&](Device& device) {
    Kernel& kernel = device.modules.kernel(function);
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
      set_max_dynamic_shared(device.card, kernel, value);
    } else if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) {
      kernel.allows_large_clusters = value != 0;
    } else if (attribute != cudaFuncAttributePreferredSharedMemoryCarveout) {
      fail(cudaErrorNotSupported, "attribute ", attribute, " is not emulated");
    }
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return api_call([&](Device& device) {
    const Kernel& kernel = device.modules.kernel(function);
    cudaFuncAttributes& out = output(attributes) = {};
    out.sharedSizeBytes = kernel.program.static_shared_bytes;
    out.localSizeBytes = kernel.program.local_bytes;
    out.maxThreadsPerBlock = static_cast<int>(kernel.max_threads);
    out.numRegs = static_cast<int>(kernel.registers_per_thread);
    out.ptxVersion = kernel.architecture;
    out.binaryVersion = device.card.capability;
    out.maxDynamicSharedSizeBytes = static_cast<int>(kernel.max_dynamic_shared_bytes);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  return api_call([&](Device& device) {
    output(blocks) = static_cast<int>(
        resident_blocks(device.card, device.modules.kernel(function), threads, shared_bytes));
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                          int threads, size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads,
                                                                shared_bytes, cudaOccupancyDefault);
}

// An upper bound: a real card loses the multiprocessors left over in each of its clusters' groups.
cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* function,
                                           const cudaLaunchConfig_t* config) {
  return api_call([&](Device& device) {
    const Kernel& kernel = device.modules.kernel(function);
    const Launch launch = configure_launch(device.card, kernel, *config);
    output(clusters) = static_cast<int>(
        device.card.multiprocessors / volume(launch.cluster) *
        resident_blocks(device.card, kernel, volume(launch.block), launch.dynamic_shared_bytes));
  });
}

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's generated code calls these names

void** __cudaRegisterFatBinary(void* fat_binary) {
  auto* handle = new void*[Device::all().size()];
  register_everywhere(handle,
                      [&](Modules& modules, void*& own) { own = modules.add_module(fat_binary); });
  return handle;
}

void __cudaRegisterFunction(void** module, const char* host_stub, char* /*device_function*/,
                            const char* name, int /*thread_limit*/, uint3* /*thread*/,
                            uint3* /*block*/, dim3* /*block_size*/, dim3* /*grid_size*/,
                            int* /*warp_size*/) {
  register_everywhere(
      module, [&](Modules& modules, void* own) { modules.add_kernel(own, host_stub, name); });
}

void __cudaRegisterVar(void** module, char* host_shadow, char* /*device_address*/, const char* name,
                       int /*is_extern*/, size_t /*bytes*/, int /*is_constant*/, int /*global*/) {
  register_everywhere(
      module, [&](Modules& modules, void* own) { modules.add_variable(own, host_shadow, name); });
}

// Modules load on first use and stay for the life of the process.
void __cudaRegisterFatBinaryEnd(void** /*module*/) {}
void __cudaUnregisterFatBinary(void** /*module*/) {}
char __cudaInitModule(void** /*module*/) { return 1; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  pending_configurations().push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  if (pending_configurations().empty()) return last_error() = cudaErrorMissingConfiguration;
  const cudaLaunchConfig_t config = pending_configurations().back();
  pending_configurations().pop_back();
  *grid = config.gridDim;
  *block = config.blockDim;
  *shared_bytes = config.dynamicSmemBytes;
  *static_cast<cudaStream_t*>(stream) = config.stream;
  return cudaSuccess;
}

// A kernel's handle is the address of its host stub.
cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(function));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

// NOLINTEND(bugprone-reserved-identifier)

}  // extern "C"
}  // namespace takt::emulator
