#pragma once

#include "machine/state.h"

namespace takt::emulator {

// Runs kernels: one cluster at a time, its warps in turn, each until it blocks.
class Scheduler {
 public:
  explicit Scheduler(DeviceMemory& memory);
  ~Scheduler();

  // Throws a Fault that names the kernel, the warp and the PTX line. `tally` may be null.
  void run(const Launch& launch, Tally* tally);

 private:
  struct alignas(sizeof(Slot)) AlignedSlot {
    Slot lanes;
  };

  void lay_out(Cluster& cluster);

  DeviceMemory* memory_;
  std::unique_ptr<Ordering> ordering_;
  std::unique_ptr<Races> races_;
  // Registers, local and shared memory. Kept between launches, since fresh pages cost more than a
  // small kernel.
  std::vector<AlignedSlot> arena_;
};

}  // namespace takt::emulator
