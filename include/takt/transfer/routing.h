#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "takt/core/time.h"

namespace takt {

// Picks the usable server that owes this one the fewest blocks. Equals take turns.
class PrefillChooser {
 public:
  explicit PrefillChooser(size_t servers) : servers_(servers) {}

  void set_usable(size_t server, bool usable) { servers_.at(server).usable = usable; }

  // The server chosen then owes `blocks` more.
  std::optional<size_t> choose(int32_t blocks) {
    std::optional<size_t> best;
    for (size_t i = 0; i < servers_.size(); ++i) {
      const size_t server = (next_ + i) % servers_.size();
      if (!servers_[server].usable) continue;
      if (!best || servers_[server].owed < servers_[*best].owed) best = server;
    }
    if (!best) return std::nullopt;
    servers_[*best].owed += blocks;
    next_ = *best + 1;
    return best;
  }

  // They have been received, or given up.
  void settle(size_t server, int32_t blocks) { servers_.at(server).owed -= blocks; }

 private:
  struct Server {
    int64_t owed = 0;
    bool usable = true;
  };

  std::vector<Server> servers_;
  size_t next_ = 0;
};

// The link into one decode server, where blocks only stand in for real ones. It carries one batch
// at a time, in the order they were sent.
class SimulatedLink {
 public:
  SimulatedLink(int64_t bytes_per_second, int64_t block_bytes)
      : block_seconds_(static_cast<double>(block_bytes) / static_cast<double>(bytes_per_second)) {}

  // When the last of them arrives.
  TimePoint carry(TimePoint sent_at, int32_t blocks) {
    const std::chrono::duration<double> takes(block_seconds_ * blocks);
    free_at_ = std::max(free_at_, sent_at) + std::chrono::round<Duration>(takes);
    return free_at_;
  }

 private:
  double block_seconds_;
  TimePoint free_at_ = TimePoint::min();
};

}  // namespace takt
