#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/request.h"
#include "takt/core/status.h"
#include "takt/core/step.h"
#include "takt/core/time.h"
#include "takt/cost/online_cost.h"
#include "takt/scheduler/backlog.h"
#include "takt/scheduler/block_tables.h"
#include "takt/scheduler/config.h"
#include "takt/scheduler/policy.h"
#include "takt/scheduler/queue_pace.h"
#include "takt/scheduler/sequence.h"
#include "takt/scheduler/target_tracker.h"

namespace takt {

// Refuses a request that could not finish even with the whole machine to itself.
Status check_fits(const SchedulerConfig& config, const Request& request);

// Decides what each step computes. It is a pure state machine, with no clock, thread or
// randomness: the same calls give the same steps and events.
class Scheduler {
 public:
  // `cost` is the first guess at step costs, and may be null. `policy` overrides the config's.
  explicit Scheduler(const SchedulerConfig& config, std::shared_ptr<const StepCost> cost = nullptr,
                     std::optional<Policy> policy = std::nullopt);

  // The pool and enable_prefix_caching must be as they were.
  void reconfigure(const SchedulerConfig& config, TimePoint now);

  // The request must have passed check_fits(), and its id must not be in use.
  void add(Request request, TimePoint now);

  // These leave alone a sequence that is unknown or has ended.
  void abort(RequestId id, const Status& status, TimePoint now);
  void abort_all(const Status& status, TimePoint now);

  // Aborts the sequences that are past their deadline or have used up max_queue_time.
  void expire(TimePoint now);

  // Fills `step`, which is then in flight, or returns false if there is nothing to compute until
  // the next commit, or, with no step in flight, until lent blocks come back. At most one earlier
  // step may be in flight. A request that is new since the last call is aborted here if it could
  // not start in time.
  bool plan(TimePoint now, Step& step);

  // Takes the result of the oldest step in flight.
  StepRecord commit(const StepResult& result, TimePoint now);

  // Gives up the steps in flight after a fault. Every sequence must have been aborted.
  void abandon_steps(TimePoint now);

  std::vector<Event> take_events() { return std::exchange(events_, {}); }

  int32_t steps_in_flight() const { return static_cast<int32_t>(flights_.size()); }
  int32_t num_running() const { return static_cast<int32_t>(running_.size()); }
  const std::map<RequestId, Sequence>& sequences() const { return sequences_; }
  const BlockPool& pool() const { return tables_.pool(); }
  BlockTables& tables() { return tables_; }  // to borrow from
  const Backlog& backlog() const { return backlog_; }
  const EffectiveTargets& targets() const { return targets_.effective(); }
  double kv_cache_usage() const { return 1.0 * pool().num_held() / config_.num_blocks; }

  // Whether the next decodes need more blocks than are free, so that one would be preempted.
  // Lent blocks must then be taken back before plan().
  bool lacks_blocks() const;

  // How long the backlog's prefill should take; 0 under a policy that predicts no pace.
  Duration backlog_time() const;

 private:
  // What a step in flight does for one sequence.
  struct Part {
    Sequence* sequence;
    int32_t tokens;
    int32_t samples;
  };

  struct Flight {
    std::vector<Part> parts;
    StepShape shape;
    StepRecord record;
  };

  // A step being planned.
  struct Draft {
    Step& step;
    TimePoint now;
    TimePoint start;
    int32_t tokens;   // left
    int32_t samples;  // left too; only scoring runs out of them before it runs out of sequences
    Budget budget;    // its seats and time shrink as prompts are added
    StepShape shape;
    std::vector<Part> parts;
    std::vector<Sequence*> half_done;  // running, with prefill left
    bool short_of_blocks = false;      // so nothing more is admitted
    bool awaits_release = false;       // so no more victims are chosen

    bool full() const { return tokens == 0 || samples == 0; }
  };

  // plan.cpp
  TimePoint next_start(TimePoint now) const;
  QueueBlock why_queue_stopped(const Draft& draft) const;
  void plan_decodes(Draft& draft);
  bool make_room(Sequence& sequence, Draft& draft);
  bool release_is_coming() const;
  void plan_prefill(Draft& draft);
  Order ask_policy(Draft& draft);
  int32_t tokens_in_time(int32_t position, int32_t most, const Draft& draft) const;
  void continue_prefill(const Turn& turn, Draft& draft);
  bool admit(const Turn& turn, Draft& draft);
  void start_running(Sequence& sequence, TimePoint now);
  void add_prefill(const Turn& turn, int32_t tokens, Draft& draft);
  void add_segment(Sequence& sequence, int32_t tokens, Draft& draft);

  // speculate.cpp
  std::vector<int32_t> count_guesses();
  bool waits_to_guess();
  int32_t make_guesses();
  int32_t check_guesses(Sequence& sequence, std::span<const SampleResult> samples, TimePoint at);

  // refuse.cpp
  double seconds_for(const Work& work) const;
  double seconds_in_lane(const Lane& lane, const Work& work) const;
  Status check_can_start(const Sequence& sequence, const Order& order, TimePoint now) const;
  bool refuse_newcomers(Order& order, TimePoint now);

  // scheduler.cpp
  void accept(Sequence& sequence, const SampleResult& sample, TimePoint at);
  void stop(Sequence& sequence, Sequence::State state);
  void release_if_unnamed(Sequence& sequence, TimePoint now);
  void preempt_last(TimePoint now);
  void enqueue(Sequence& sequence, TimePoint now);
  void recount_cached(Sequence& sequence);
  void set_expiry(Sequence& sequence, TimePoint expiry);

  template <typename What>
  void emit(const Sequence& sequence, TimePoint at, What what) {
    Event& event = events_.emplace_back();
    event.request = sequence.request.id;
    event.at = at;
    event.what.emplace<What>(std::move(what));
  }

  SchedulerConfig config_;
  std::optional<Policy> own_policy_;
  OnlineCost cost_;
  TargetTracker targets_;
  BlockTables tables_;
  std::map<RequestId, Sequence> sequences_;
  Backlog backlog_;
  std::vector<Sequence*> running_;    // by rank
  std::vector<RequestId> newcomers_;  // added since the policy was last asked
  std::set<std::pair<TimePoint, RequestId>> expiries_;
  std::deque<Flight> flights_;  // oldest first
  std::vector<Event> events_;
  std::vector<Stream> streams_;  // of the step being planned
  int64_t arrivals_ = 0;
  int64_t steps_ = 0;
  int32_t admitted_ = 0;  // since nothing was running; it stops counting at max_num_seqs

  // What the steps so far tell of the next.
  TimePoint last_finished_at_ = TimePoint::min();
  QueueBlock last_block_ = QueueBlock::kNone;
  Pace pace_;
  QueuePace admissions_;
};

}  // namespace takt
