#include "src/backend/cpu/prefaulter.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <system_error>

namespace takt::cpu {
namespace {

// Longer than the gaps between a busy server's steps, and long enough that looking costs them
// nothing.
constexpr std::chrono::milliseconds kIdleTime(10);
// One huge page, which is a millisecond or two of work: a new step shares a core for no longer.
constexpr size_t kPieceBytes = size_t{2} << 20;

// Unlike a write, this cannot race with a step. Linux before 5.14 refuses it.
bool make_resident(std::span<std::byte> piece) {
  const auto page_bytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const size_t skew = reinterpret_cast<uintptr_t>(piece.data()) % page_bytes;
  return madvise(piece.data() - skew, piece.size() + skew, MADV_POPULATE_WRITE) == 0;
}

}  // namespace

Prefaulter::~Prefaulter() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

Status Prefaulter::start(std::span<std::byte> memory) {
  TAKT_CHECK(!thread_.joinable());
  memory_ = memory;
  wanted_bytes_ = std::min(kLeastLeadBytes, memory.size());
  try {
    thread_ = std::thread(&Prefaulter::work, this);
  } catch (const std::system_error& error) {
    return resource_exhausted(std::string("cannot start the KV cache's thread: ") + error.what());
  }
  return {};
}

void Prefaulter::pause() {
  const std::scoped_lock lock(mutex_);
  paused_ = true;
}

void Prefaulter::resume(size_t used_bytes) {
  const size_t lead = std::clamp(used_bytes / 2, kLeastLeadBytes, kMostLeadBytes);
  const size_t wanted = std::min(used_bytes + lead, memory_.size());
  const std::scoped_lock lock(mutex_);
  paused_ = false;
  ++steps_;
  if (wanted <= wanted_bytes_) return;
  if (resident_bytes_ >= wanted_bytes_) changed_.notify_one();
  resident_bytes_ = std::max(resident_bytes_, used_bytes);
  wanted_bytes_ = wanted;
}

void Prefaulter::work() {
  pthread_setname_np(pthread_self(), "takt-prefault");
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    changed_.wait(lock, [this] { return stopping_ || resident_bytes_ < wanted_bytes_; });
    const uint64_t seen = steps_;
    changed_.wait_for(lock, kIdleTime, [this] { return stopping_; });
    while (!stopping_ && !paused_ && steps_ == seen && resident_bytes_ < wanted_bytes_) {
      const auto piece =
          memory_.subspan(resident_bytes_, std::min(kPieceBytes, memory_.size() - resident_bytes_));
      resident_bytes_ += piece.size();
      lock.unlock();
      if (!make_resident(piece)) return;
      lock.lock();
    }
  }
}

}  // namespace takt::cpu
