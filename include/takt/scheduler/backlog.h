#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "takt/scheduler/sequence.h"

namespace takt {

// The order of preemption, last first, and under fcfs of service.
struct ByRank {
  bool operator()(const Sequence* a, const Sequence* b) const {
    return std::pair(a->request.priority, a->arrival) < std::pair(b->request.priority, b->arrival);
  }
};

// Every first token has the same target, so this is also the order of their deadlines.
struct ByAge {
  bool operator()(const Sequence* a, const Sequence* b) const {
    return std::pair(a->since, a->arrival) < std::pair(b->since, b->arrival);
  }
};

// A tenant's account. It lasts while the tenant has sequences.
struct Share {
  double weight = 1;
  double tokens = 0;  // prompt and output, over the weight; only differences mean anything
  int32_t sequences = 0;
  int32_t lanes = 0;
};

// The backlog of one tenant at one priority. It is never empty.
struct Lane {
  int32_t priority = 0;
  Share* share = nullptr;
  std::set<Sequence*, ByAge> hopeful;
  std::set<Sequence*, ByAge> set_aside;  // no longer expected to meet the TTFT target
  Work work;
  TimePoint turn_at;  // when it last had tokens, or else when it formed
  // One of its requests ran out of max_queue_time, and since then none that was set aside has
  // started in half of it.
  bool jammed = false;

  // Whether a member has waited since `time`, and whether the lane has had no turn since then too.
  bool has_aged(TimePoint time) const {
    return (!set_aside.empty() && (*set_aside.begin())->since <= time) ||
           (!hopeful.empty() && (*hopeful.begin())->since <= time);
  }
  bool is_starved(TimePoint time) const { return turn_at <= time && has_aged(time); }
};

// The sequences with prefill to plan, whether they wait or run, and what each tenant has had.
class Backlog {
 public:
  using Lanes = std::map<std::pair<int32_t, int32_t>, Lane>;  // by priority and tenant

  const std::set<Sequence*, ByRank>& by_rank() const { return by_rank_; }
  const Lanes& lanes() const { return lanes_; }
  const Work& work() const { return work_; }
  bool empty() const { return by_rank_.empty(); }

  // These two bracket a sequence's life.
  void open_share(Sequence& sequence);
  void close_share(const Sequence& sequence);

  void insert(Sequence& sequence, TimePoint now);
  void erase(Sequence& sequence);  // if it is there

  // Records that its prefill is left from `position` on, or from `later` on once others are done.
  void set_position(Sequence& sequence, int32_t position, int32_t later = 0);

  static void set_aside(Sequence& sequence);

 private:
  void join_contest(Share& share);
  void find_shared_tokens(Sequence& sequence);
  void set_work(Sequence& sequence, const Work& work);

  std::set<Sequence*, ByRank> by_rank_;
  std::set<Sequence*, ByText> by_text_;
  Lanes lanes_;
  std::map<int32_t, Share> shares_;
  Work work_;
};

}  // namespace takt
