#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <thread>

#include "takt/core/status.h"

namespace takt::cpu {

// Keeps memory that fills from its start resident some way ahead of its use, so that steps do not
// wait for new pages. It works on a thread of its own, only while no step runs, and changes no
// byte.
class Prefaulter {
 public:
  // How far ahead: half of what is in use, within these bounds.
  static constexpr size_t kLeastLeadBytes = size_t{64} << 20;
  static constexpr size_t kMostLeadBytes = size_t{512} << 20;

  ~Prefaulter();

  // At most once. `memory` must outlive this.
  Status start(std::span<std::byte> memory);

  // Around a step, which reaches `used_bytes` into the memory.
  void pause();
  void resume(size_t used_bytes);

 private:
  void work();

  std::span<std::byte> memory_;
  std::thread thread_;

  std::mutex mutex_;
  std::condition_variable changed_;
  size_t resident_bytes_ = 0;
  size_t wanted_bytes_ = 0;
  uint64_t steps_ = 0;  // that have ended
  bool paused_ = false;
  bool stopping_ = false;
};

}  // namespace takt::cpu
