#pragma once

#include <driver_types.h>

#include <cstdint>
#include <optional>

namespace takt::emulator {

// Limits that the A100 and the H100 share.
constexpr uint32_t kMaxBlockThreads = 1024;
constexpr uint32_t kMaxBlockDepth = 64;
constexpr uint32_t kMaxGridHeight = 65535;
constexpr uint32_t kMultiprocessorThreads = 2048;
constexpr uint32_t kMultiprocessorBlocks = 32;
constexpr uint32_t kMultiprocessorRegisters = 65536;
constexpr uint32_t kDefaultSharedBytes = 48 << 10;  // more needs cudaFuncSetAttribute

// The card that the emulator presents.
struct Card {
  int capability = 90;
  uint32_t multiprocessors = 132;
  uint64_t memory_bytes = uint64_t{80} << 30;
  int count = 1;  // of such cards

  // Faults on a bad value in a TAKT_EMULATOR_ variable.
  static Card from_environment();

  [[nodiscard]] bool is_hopper() const { return capability == 90; }
  [[nodiscard]] uint32_t multiprocessor_shared_bytes() const {
    return (is_hopper() ? 228 : 164) << 10;
  }
  [[nodiscard]] uint32_t max_block_shared_bytes() const;
  [[nodiscard]] cudaDeviceProp properties() const;
  [[nodiscard]] std::optional<int> attribute(cudaDeviceAttr attribute) const;
};

struct Settings;

// Read as each kernel starts, so that a test can change them. Faults on a bad value.
Settings settings_from_environment();

}  // namespace takt::emulator
