#include "runtime/card.h"

#include <charconv>
#include <cstdlib>
#include <utility>

#include "fault.h"
#include "machine/state.h"

namespace takt::emulator {
namespace {

uint64_t read_setting(const char* name, uint64_t fallback, uint64_t least, uint64_t most) {
  const char* setting = std::getenv(name);
  if (setting == nullptr || *setting == '\0') return fallback;
  const std::string_view digits = setting;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc{} || end != digits.end() || value < least || value > most) {
    fail(cudaErrorInitializationError, name, " is '", digits, "' and must be a number from ", least,
         " to ", most);
  }
  return value;
}

}  // namespace

Card Card::from_environment() {
  Card card;
  card.capability = static_cast<int>(read_setting("TAKT_EMULATOR_CAPABILITY", 90, 0, 999));
  if (card.capability != 80 && card.capability != 90) {
    fail(cudaErrorInitializationError, "TAKT_EMULATOR_CAPABILITY must be 80 or 90");
  }
  card.multiprocessors =
      static_cast<uint32_t>(read_setting("TAKT_EMULATOR_SMS", card.multiprocessors, 1, 1024));
  card.memory_bytes =
      read_setting("TAKT_EMULATOR_MEMORY_BYTES", card.memory_bytes, 1, uint64_t{1} << 38);
  card.count = static_cast<int>(read_setting("TAKT_EMULATOR_GPUS", 1, 1, 8));
  return card;
}

Settings settings_from_environment() {
  Settings settings{.seed = read_setting("TAKT_EMULATOR_SEED", 0, 0, INT64_MAX),
                    .finds_races = read_setting("TAKT_EMULATOR_RACES", 1, 0, 1) == 1};
  const char* setting = std::getenv("TAKT_EMULATOR_SCHEDULE");
  const std::string_view name = setting != nullptr ? setting : "";
  if (name == "eager") {
    settings.timing = Timing::kEager;
  } else if (name == "random") {
    settings.timing = Timing::kRandom;
  } else if (!name.empty() && name != "late") {
    fail(cudaErrorInitializationError, "TAKT_EMULATOR_SCHEDULE is '", name,
         "' and must be late, eager or random");
  }
  return settings;
}

uint32_t Card::max_block_shared_bytes() const {
  return multiprocessor_shared_bytes() - kReservedSharedBytes;
}

cudaDeviceProp Card::properties() const {
  cudaDeviceProp out{};
  std::string_view(is_hopper() ? "Emulated H100" : "Emulated A100")
      .copy(out.name, sizeof(out.name));
  out.major = capability / 10;
  out.minor = capability % 10;
  out.totalGlobalMem = memory_bytes;
  out.totalConstMem = 64 << 10;
  out.l2CacheSize = (is_hopper() ? 50 : 40) << 20;
  out.memoryBusWidth = 5120;
  out.multiProcessorCount = static_cast<int>(multiprocessors);
  out.warpSize = kWarpSize;
  out.maxThreadsPerBlock = out.maxThreadsDim[0] = out.maxThreadsDim[1] = kMaxBlockThreads;
  out.maxThreadsDim[2] = kMaxBlockDepth;
  out.maxGridSize[0] = INT32_MAX;
  out.maxGridSize[1] = out.maxGridSize[2] = kMaxGridHeight;
  out.maxThreadsPerMultiProcessor = kMultiprocessorThreads;
  out.maxBlocksPerMultiProcessor = kMultiprocessorBlocks;
  out.regsPerBlock = out.regsPerMultiprocessor = kMultiprocessorRegisters;
  out.sharedMemPerBlock = kDefaultSharedBytes;
  out.sharedMemPerBlockOptin = max_block_shared_bytes();
  out.sharedMemPerMultiprocessor = multiprocessor_shared_bytes();
  out.reservedSharedMemPerBlock = kReservedSharedBytes;
  out.unifiedAddressing = out.canMapHostMemory = out.hostRegisterSupported = 1;
  out.clusterLaunch = is_hopper() ? 1 : 0;
  return out;
}

std::optional<int> Card::attribute(cudaDeviceAttr attribute) const {
  const cudaDeviceProp all = properties();
  const auto values = std::to_array<std::pair<cudaDeviceAttr, int64_t>>({
      {cudaDevAttrComputeCapabilityMajor, all.major},
      {cudaDevAttrComputeCapabilityMinor, all.minor},
      {cudaDevAttrTotalConstantMemory, all.totalConstMem},
      {cudaDevAttrL2CacheSize, all.l2CacheSize},
      {cudaDevAttrGlobalMemoryBusWidth, all.memoryBusWidth},
      {cudaDevAttrMultiProcessorCount, all.multiProcessorCount},
      {cudaDevAttrWarpSize, all.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, all.maxThreadsPerBlock},
      {cudaDevAttrMaxBlockDimX, all.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, all.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, all.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, all.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, all.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, all.maxGridSize[2]},
      {cudaDevAttrMaxThreadsPerMultiProcessor, all.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, all.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxRegistersPerBlock, all.regsPerBlock},
      {cudaDevAttrMaxRegistersPerMultiprocessor, all.regsPerMultiprocessor},
      {cudaDevAttrMaxSharedMemoryPerBlock, all.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, all.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, all.sharedMemPerMultiprocessor},
      {cudaDevAttrReservedSharedMemoryPerBlock, all.reservedSharedMemPerBlock},
      {cudaDevAttrUnifiedAddressing, all.unifiedAddressing},
      {cudaDevAttrCanMapHostMemory, all.canMapHostMemory},
      {cudaDevAttrHostRegisterSupported, all.hostRegisterSupported},
      {cudaDevAttrClusterLaunch, all.clusterLaunch},
      {cudaDevAttrCooperativeLaunch, all.cooperativeLaunch},
      {cudaDevAttrIntegrated, all.integrated},
      {cudaDevAttrComputeMode, cudaComputeModeDefault},
  });
  for (const auto& [name, value] : values) {
    if (name == attribute) return static_cast<int>(value);
  }
  return std::nullopt;
}

}  // namespace takt::emulator
