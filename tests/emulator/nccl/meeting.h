#pragma once

#include <nccl.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

namespace takt::emulator {

// What every rank must agree on.
struct Collective {
  bool gathers = false;  // or else it sums
  size_t count = 0;
  ncclDataType_t type = ncclFloat32;  // or ncclBfloat16

  [[nodiscard]] size_t bytes() const { return count * (type == ncclFloat32 ? 4 : 2); }
  [[nodiscard]] std::string describe() const;
  bool operator==(const Collective&) const = default;
};

// Where the ranks of a communicator meet, each when its stream reaches a collective.
class Meeting {
 public:
  explicit Meeting(int ranks) : seats_(ranks) {}

  // Returns once all have come and the result is in `to`. Faults on every rank if their calls
  // differ, and after a minute of waiting, where GPUs would spin for ever.
  void attend(int rank, const Collective& call, const std::byte* from, std::byte* to);

 private:
  struct Seat {
    Collective call;
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
  };

  void compute();
  [[nodiscard]] std::vector<std::byte> sum() const;

  std::mutex mutex_;
  std::condition_variable ended_;
  std::vector<Seat> seats_;
  size_t present_ = 0;
  uint64_t round_ = 0;
  std::string fault_;
};

}  // namespace takt::emulator
