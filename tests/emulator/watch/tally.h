#pragma once

#include <map>

#include "counters.h"
#include "watch/touch.h"

namespace takt::emulator {

// Makes the counts of counters.h.
class Tally {
 public:
  Tally(const DeviceMemory& memory, const std::vector<Buffer>& buffers);

  void start_launch(const Launch& launch);
  void count(const Warp& warp, const Places& places, const Touch& touch);
  void count_global(const Warp& warp, Range range, Access access);
  void count_product(const Warp& warp) { ++block_counts(warp).matrix_instructions; }
  void finish_launch(const Launch& launch);

  std::vector<LaunchCounts> launches;

 private:
  // Bytes that belong to one buffer, or to none.
  struct Region {
    uint64_t end = 0;
    const Buffer* buffer = nullptr;
  };

  [[nodiscard]] Region region_at(uint64_t address) const;
  BlockCounts& block_counts(const Warp& warp);

  const DeviceMemory* memory_;
  std::map<uint64_t, Buffer> buffers_;                            // by their end
  std::map<std::pair<uint64_t, const Buffer*>, size_t> traffic_;  // indices, by allocation
  std::map<std::pair<uint32_t, bool>, AccessCounts> accesses_;    // by pc and is_shared
};

}  // namespace takt::emulator
