#include "runtime/launch_rules.h"

#include <algorithm>

#include "fault.h"

namespace takt::emulator {
namespace {

constexpr uint64_t kPortableClusterBlocks = 8;
constexpr uint64_t kMaxClusterBlocks = 16;

Extent extent_of(const dim3& size) { return {size.x, size.y, size.z}; }

std::string describe(const Extent& extent) {
  return text("(", extent[0], ", ", extent[1], ", ", extent[2], ")");
}

Extent cluster_of(const Kernel& kernel, const cudaLaunchConfig_t& config) {
  Extent cluster = kernel.required_cluster.value_or(Extent{1, 1, 1});
  for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    switch (attribute.id) {
      case cudaLaunchAttributeClusterDimension:
        cluster = {attribute.val.clusterDim.x, attribute.val.clusterDim.y,
                   attribute.val.clusterDim.z};
        break;
      // These permit or advise, and running kernels one after another satisfies them.
      case cudaLaunchAttributeIgnore:
      case cudaLaunchAttributePriority:
      case cudaLaunchAttributeClusterSchedulingPolicyPreference:
      case cudaLaunchAttributeProgrammaticStreamSerialization:  // see is_dependent()
        break;
      default:
        fail(cudaErrorNotSupported, "launch attribute ", attribute.id, " is not emulated");
    }
  }
  return cluster;
}

bool is_dependent(const cudaLaunchConfig_t& config) {
  return std::ranges::any_of(std::span(config.attrs, config.numAttrs), [](const auto& attribute) {
    return attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization &&
           attribute.val.programmaticStreamSerializationAllowed != 0;
  });
}

void check_block_and_grid(const Kernel& kernel, const Launch& launch) {
  const auto [grid, block] = std::pair(launch.grid, launch.block);
  const std::string& name = kernel.program.name;
  if (std::ranges::min(block) == 0 || std::ranges::max(block) > kMaxBlockThreads ||
      volume(block) > kMaxBlockThreads || block[2] > kMaxBlockDepth) {
    fail(cudaErrorInvalidConfiguration, name, ": a block of ", describe(block));
  }
  if (std::ranges::min(grid) == 0 || grid[0] > INT32_MAX ||
      std::max(grid[1], grid[2]) > kMaxGridHeight) {
    fail(cudaErrorInvalidConfiguration, name, ": a grid of ", describe(grid));
  }
  if (volume(block) > kernel.max_threads) {
    fail(cudaErrorLaunchOutOfResources, name, ": a block of ", volume(block),
         " threads, and its launch bounds and registers allow ", kernel.max_threads);
  }
  if (block != kernel.required_block.value_or(block)) {
    fail(cudaErrorInvalidValue, name, " requires a block of ", describe(*kernel.required_block));
  }
}

void check_cluster(const Card& card, const Kernel& kernel, const Launch& launch) {
  uint64_t most = kernel.allows_large_clusters ? kMaxClusterBlocks : kPortableClusterBlocks;
  if (!card.is_hopper()) most = 1;
  bool fits = launch.cluster == kernel.required_cluster.value_or(launch.cluster);
  for (size_t axis = 0; axis < 3; ++axis) {
    fits = fits && launch.cluster[axis] != 0 && launch.grid[axis] % launch.cluster[axis] == 0;
  }
  if (!fits || volume(launch.cluster) > most) {
    fail(cudaErrorInvalidClusterSize, kernel.program.name, ": a cluster of ",
         describe(launch.cluster), " in a grid of ", describe(launch.grid));
  }
}

}  // namespace

Launch configure_launch(const Card& card, const Kernel& kernel, const cudaLaunchConfig_t& config) {
  if (config.dynamicSmemBytes > kernel.max_dynamic_shared_bytes) {
    fail(cudaErrorInvalidValue, kernel.program.name, ": ", config.dynamicSmemBytes,
         " bytes of dynamic shared memory, and cudaFuncAttributeMaxDynamicSharedMemorySize is ",
         kernel.max_dynamic_shared_bytes);
  }
  Launch launch{.program = &kernel.program,
                .grid = extent_of(config.gridDim),
                .block = extent_of(config.blockDim),
                .cluster = cluster_of(kernel, config),
                .dynamic_shared_bytes = static_cast<uint32_t>(config.dynamicSmemBytes),
                .registers_per_thread = kernel.registers_per_thread,
                .multiprocessors = card.multiprocessors,
                .is_dependent = is_dependent(config)};
  check_block_and_grid(kernel, launch);
  check_cluster(card, kernel, launch);
  return launch;
}

uint32_t resident_blocks(const Card& card, const Kernel& kernel, uint64_t threads,
                         uint64_t dynamic_shared_bytes) {
  if (threads == 0) fail(cudaErrorInvalidValue, "a block of no threads");
  if (threads > kernel.max_threads || dynamic_shared_bytes > kernel.max_dynamic_shared_bytes)
    return 0;
  threads = round_up(threads, kWarpSize);
  const uint64_t shared_bytes = round_up(
      kReservedSharedBytes + kernel.program.static_shared_bytes + dynamic_shared_bytes, 128);
  const uint64_t registers = threads * round_up(std::max(kernel.registers_per_thread, 1U), 8);
  return static_cast<uint32_t>(std::min<uint64_t>(
      {kMultiprocessorBlocks, kMultiprocessorThreads / threads,
       card.multiprocessor_shared_bytes() / shared_bytes, kMultiprocessorRegisters / registers}));
}

}  // namespace takt::emulator
