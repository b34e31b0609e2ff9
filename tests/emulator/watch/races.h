#pragma once

#include "watch/ordering.h"
#include "watch/shadow.h"
#include "watch/touch.h"

namespace takt::emulator {

// For each allocation, the bytes from the first that was written to the last.
class WrittenSpans {
 public:
  void add(Range range);
  void add(const WrittenSpans& other);
  void clear();
  [[nodiscard]] bool has_allocation(uint64_t address) const;
  [[nodiscard]] bool overlaps(Range range) const;

 private:
  struct Span {
    uint64_t begin = UINT64_MAX;
    uint64_t end = 0;
  };

  std::unordered_map<uint64_t, Span> spans_;
  Span* recent_ = nullptr;
};

// Faults on two accesses to one byte, one of them a write, that nothing orders. Under dependent
// launch, the other access may be that of an earlier kernel.
class Races {
 public:
  explicit Races(const Ordering& ordering) : ordering_(&ordering) {}

  void start_launch(const Launch& launch);
  void start_cluster();
  // Faults unless the block outlives, by more than chance, what other blocks did to its memory.
  void finish_block(const Block& block) const;

  void check(const Warp& warp, const Places& places, const Touch& touch);
  void check(const Warp& warp, int lane, bool is_shared, std::span<const Range> ranges,
             const Touch& touch);
  // If not, no read of this allocation needs a check.
  [[nodiscard]] bool is_being_written(uint64_t address) const {
    return by_this_kernel_.has_allocation(address) || by_earlier_kernels_.has_allocation(address);
  }

 private:
  class Visitor;

  [[nodiscard]] bool is_quiet(const Warp& warp, const Places& places) const;

  const Ordering* ordering_;
  Shadow shared_;
  // The last access to another block's shared memory, by that block's rank, the agent and its
  // lanes.
  std::map<std::array<uint32_t, 3>, Mark> visits_;
  // Reads are recorded only in pages that the launch has written, which spares those of weights.
  Shadow global_;
  WrittenSpans by_this_kernel_;
  WrittenSpans by_earlier_kernels_;  // that may still be running
};

}  // namespace takt::emulator
