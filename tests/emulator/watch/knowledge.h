#pragma once

#include <algorithm>
#include <map>

#include "machine/program.h"

namespace takt::emulator {

// A moment in the life of one agent of a cluster: a thread, a queue of asynchronous operations, or
// the copies that signal one mbarrier. Times count from 1.
struct Stamp {
  uint32_t agent = 0;
  uint32_t time = 0;
};

// A vector clock: for each agent, the time up to which its accesses are covered.
class Times {
 public:
  [[nodiscard]] bool empty() const { return times_.empty(); }
  void clear() { times_.clear(); }

  [[nodiscard]] bool covers(Stamp stamp) const {
    return stamp.agent < times_.size() && times_[stamp.agent] >= stamp.time;
  }
  // The threads of a warp are consecutive agents, and `first` is that of lane 0.
  [[nodiscard]] bool covers(Stamp first, LaneMask lanes) const {
    for (; lanes != 0; lanes &= lanes - 1) {
      if (!covers({first.agent + std::countr_zero(lanes), first.time})) return false;
    }
    return true;
  }

  void raise(Stamp stamp);
  void raise(Stamp first, LaneMask lanes);
  void join(const Times& other);

 private:
  void make_room(uint32_t agent);

  std::vector<uint32_t> times_;  // a multiple of kWarpSize long
};

// How far an operation's order reaches. Blocks of one cluster count as one block.
enum class Scope : uint8_t { kCluster, kDevice };

// What happens before a point in a thread. Barriers and flags hand it from thread to thread.
struct Knowledge {
  Times times;
  // The parts of `times` that came before a fence which itself came before this point.
  Times proxied;    // fence.proxy.async
  Times released;   // a memory fence
  Times published;  // a memory fence of the device's scope
  std::map<uint32_t, Times> other_clusters;
  bool has_waited = false;  // griddepcontrol.wait

  void clear();
  void join(const Knowledge& other, Scope scope = Scope::kDevice);
  // What a relaxed write passes on.
  [[nodiscard]] Knowledge fenced() const;
};

}  // namespace takt::emulator
