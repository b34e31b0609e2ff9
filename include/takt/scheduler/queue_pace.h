#pragma once

#include <algorithm>
#include <cstdint>

#include "takt/core/time.h"

namespace takt {

// Predicts the wait in the queue from how fast it has moved lately:
//
//   max(queued requests x mean time at the head, time since the queue last moved)
//
// The second term keeps the figure honest before anything is measured, and during a stall.
class QueuePace {
 public:
  // A request has joined an empty queue. The idle time before it says nothing about the pace.
  void start(TimePoint now) { moved_at_ = now; }

  // A request has left the queue for its first step.
  void advance(TimePoint now) {
    samples_ = std::min(samples_ + 1, kWindow);
    mean_ += (std::max(now - moved_at_, Duration::zero()) - mean_) / samples_;
    moved_at_ = std::max(moved_at_, now);
  }

  Duration predict(int32_t queued, TimePoint now) const {
    return queued == 0 ? Duration::zero() : std::max(queued * mean_, now - moved_at_);
  }

  // The mean time at the head, or 0 while it rests on too few requests to refuse one by.
  Duration settled_mean() const { return samples_ >= kWindow / 4 ? mean_ : Duration::zero(); }

 private:
  // The mean is plain up to this many requests, and then exponential with this memory.
  static constexpr int32_t kWindow = 32;

  TimePoint moved_at_;
  Duration mean_{};
  int32_t samples_ = 0;
};

}  // namespace takt
