#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/request.h"
#include "takt/core/status.h"
#include "takt/core/step.h"
#include "takt/core/time.h"
#include "takt/scheduler/block_tables.h"
#include "takt/scheduler/config.h"
#include "takt/scheduler/policy.h"
#include "takt/scheduler/sequence.h"

namespace takt {

// Refuses a request that could not finish even with the whole machine to itself.
Status check_fits(const SchedulerConfig& config, const Request& request);

// Decides what each step computes. It is a pure state machine, with no clock, thread or
// randomness: the same calls give the same steps and events.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerConfig& config, const Policy& policy = kFcfs);

  // The pool and enable_prefix_caching must be as they were.
  void reconfigure(const SchedulerConfig& config, TimePoint now);

  // The request must have passed check_fits(), and its id must not be in use.
  void add(Request request);

  // These leave alone a sequence that is unknown or has ended.
  void abort(RequestId id, const Status& status, TimePoint now);
  void abort_all(const Status& status, TimePoint now);

  // Aborts the sequences that are past their deadline or have used up max_queue_time.
  void expire(TimePoint now);

  // Fills `step`, which is then in flight, or returns false if there is nothing to compute until
  // the next commit. At most one earlier step may be in flight.
  bool plan(TimePoint now, Step& step);

  // Takes the result of the oldest step in flight, and returns how many tokens it computed.
  int32_t commit(const StepResult& result, TimePoint now);

  // Gives up the steps in flight after a fault. Every sequence must have been aborted.
  void abandon_steps(TimePoint now);

  std::vector<Event> take_events() { return std::exchange(events_, {}); }

  int32_t steps_in_flight() const { return static_cast<int32_t>(flights_.size()); }
  int32_t num_running() const { return static_cast<int32_t>(running_.size()); }
  const std::map<RequestId, Sequence>& sequences() const { return sequences_; }
  const BlockPool& pool() const { return tables_.pool(); }

 private:
  // What a step in flight does for one sequence.
  struct Part {
    Sequence* sequence;
    int32_t tokens;
    int32_t samples;
  };

  // A step being planned.
  struct Draft {
    Step& step;
    TimePoint now;
    int32_t budget;   // tokens left
    int32_t samples;  // left too; only scoring runs out of them before it runs out of sequences
    std::vector<Part> parts;
    bool short_of_blocks = false;  // so nothing is admitted
    bool awaits_release = false;   // so no more victims are chosen

    bool full() const { return budget == 0 || samples == 0; }
  };

  struct ByRank {
    bool operator()(const Sequence* a, const Sequence* b) const {
      return std::pair(a->order, a->arrival) < std::pair(b->order, b->arrival);
    }
  };

  void continue_running(Draft& draft);
  bool make_room(Sequence& sequence, int32_t tokens, Draft& draft);
  bool release_is_coming() const;
  bool admit_next(Draft& draft);
  void add_segment(Sequence& sequence, int32_t tokens, Draft& draft);

  void accept(Sequence& sequence, const SampleResult& sample, TimePoint at);
  void stop(Sequence& sequence, Sequence::State state);
  void release_if_unnamed(Sequence& sequence, TimePoint now);
  void enqueue(Sequence& sequence);
  void set_expiry(Sequence& sequence, TimePoint expiry);

  template <typename What>
  void emit(const Sequence& sequence, TimePoint at, What what) {
    Event& event = events_.emplace_back();
    event.request = sequence.request.id;
    event.at = at;
    event.what.emplace<What>(std::move(what));
  }

  SchedulerConfig config_;
  Policy policy_;
  BlockTables tables_;
  std::map<RequestId, Sequence> sequences_;
  std::set<Sequence*, ByRank> waiting_;
  std::vector<Sequence*> running_;  // by rank
  std::set<std::pair<TimePoint, RequestId>> expiries_;
  std::deque<std::vector<Part>> flights_;  // oldest first
  std::vector<Event> events_;
  int64_t arrivals_ = 0;
};

}  // namespace takt
