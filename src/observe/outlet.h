#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "takt/core/time.h"

namespace takt {

// Tells a slow write when to give up: never, until the server stops.
class Patience {
 public:
  bool spent() const { return Clock::now() >= end_.load(); }
  void end_in(Duration time) { end_ = Clock::now() + time; }

 private:
  std::atomic<TimePoint> end_ = kNever;
};

// A bounded queue whose own thread writes it out in batches.
template <typename Item>
class Outlet {
 public:
  static constexpr size_t kMaxWaiting = 8192;
  static constexpr size_t kMaxBatch = 256;
  // Long enough to gather a batch, and short enough for someone who follows the log.
  static constexpr Duration kLinger = std::chrono::milliseconds(100);
  static constexpr Duration kFlushLimit = std::chrono::seconds(2);

  using Write = std::function<void(std::span<const Item>, const Patience&)>;

  explicit Outlet(Write write) : write_(std::move(write)), thread_([this] { run(); }) {}

  ~Outlet() {
    patience_.end_in(kFlushLimit);
    {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }

  // Returns false, at once, if there is no room.
  bool push(Item item) {
    const std::scoped_lock lock(mutex_);
    if (waiting_.size() >= kMaxWaiting) return false;
    waiting_.push_back(std::move(item));
    if (waiting_.size() == 1 || waiting_.size() == kMaxBatch) changed_.notify_one();
    return true;
  }

 private:
  void run() {
    for (std::vector<Item> items; !(items = take()).empty();) {
      for (std::span<const Item> left = items; !left.empty();) {
        const size_t count = std::min(left.size(), kMaxBatch);
        write_(left.first(count), patience_);
        left = left.subspan(count);
      }
    }
  }

  // Empty only at the end.
  std::vector<Item> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !waiting_.empty(); });
    changed_.wait_for(lock, kLinger, [this] { return closed_ || waiting_.size() >= kMaxBatch; });
    return std::exchange(waiting_, {});
  }

  Write write_;
  Patience patience_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Item> waiting_;
  bool closed_ = false;
  std::thread thread_;
};

}  // namespace takt
