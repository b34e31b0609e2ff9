#pragma once

#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace takt::emulator {

enum class Timing : uint8_t { kLate, kEager, kRandom };

// The choices that CUDA leaves to the card.
class Schedule {
 public:
  Schedule(Timing timing, uint64_t seed) : timing_(timing), state_(seed) {}

  // Whether an asynchronous operation, or a wait that could last longer, ends now.
  bool is_prompt() { return timing_ == Timing::kEager || happens_by_chance(); }

  // Never, unless the timing is random.
  bool happens_by_chance() { return timing_ == Timing::kRandom && below(2) == 0; }

  // The numbers below `count`: rising if the timing is `rises_under`, else falling or shuffled.
  void arrange(std::vector<uint32_t>& order, size_t count, Timing rises_under) {
    order.resize(count);
    if (timing_ == rises_under) return std::iota(order.begin(), order.end(), 0);
    std::iota(order.rbegin(), order.rend(), 0);
    if (timing_ != Timing::kRandom) return;
    for (size_t left = count; left > 1; --left) std::swap(order[left - 1], order[below(left)]);
  }

  // Knuth's 64-bit congruence. The standard distributions differ between libraries, and a seed must
  // give one schedule everywhere.
  size_t below(size_t count) {
    state_ = (state_ * 6364136223846793005U) + 1442695040888963407U;
    return (state_ >> 33) % count;
  }

 private:
  Timing timing_;
  uint64_t state_;
};

}  // namespace takt::emulator
