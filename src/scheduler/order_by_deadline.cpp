// The order of the `targets` policy. Lanes go by priority and then by fair share. Inside a lane
// come those that have aged, then as many as can meet the TTFT target, then those set aside.

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <tuple>
#include <utility>
#include <vector>

#include "takt/scheduler/policy.h"

namespace takt {
namespace {

// How many of each kind are looked at in a step.
constexpr size_t kWindow = 64;
// The pace falls as prompts turn into streams, so work is taken to be this much longer.
constexpr double kPaceMargin = 1.05;
// A prompt passes one at least twice as long, for at most this share of that one's slack.
constexpr double kSlackToLend = 0.5;

// A hopeful sequence, in seconds from the start of the step.
struct Job {
  Sequence* sequence;
  double cost;
  double due;
  double slack = 0;
};

// Moves each job ahead of the longer ones that can spare its time.
void let_short_jobs_pass(std::vector<Job>& jobs, double start) {
  for (Job& job : jobs) {
    start += job.cost;
    job.slack = job.due - start;
  }
  for (size_t i = 1; i < jobs.size(); ++i) {
    for (size_t at = i; at > 0; --at) {
      Job& ahead = jobs[at - 1];
      Job& job = jobs[at];
      if (2 * job.cost > ahead.cost || job.cost > kSlackToLend * ahead.slack) break;
      ahead.slack -= job.cost;
      job.slack += ahead.cost;
      std::swap(ahead, job);
    }
  }
}

// Appends one lane's turns to an order.
class LaneOrder {
 public:
  // `share` is the part of the pace that the lane can count on.
  LaneOrder(const Outlook& outlook, const Pace& pace, double share, Order& order)
      : outlook_(outlook), pace_(pace), stretch_(kPaceMargin / share), order_(order) {}

  void append(const Lane& lane) {
    auto late = lane.set_aside.begin();
    const TimePoint aged = outlook_.aged_since();
    for (size_t n = 0; n < kWindow && late != lane.set_aside.end() && (*late)->since <= aged; ++n) {
      add_turn(**late++, false);
    }

    // However short a prompt is, its first token waits for the decodes of its step.
    const double start = cost_of(ahead_) + pace_.decode_seconds;
    std::vector<Job> jobs = choose_jobs(lane, start);
    let_short_jobs_pass(jobs, start);
    for (const Job& job : jobs) add_turn(*job.sequence, true);

    int64_t room = outlook_.config.max_num_batched_tokens - ahead_.tokens;
    for (size_t n = 0; n < kWindow && late != lane.set_aside.end() && room > 0; ++n) {
      room -= (*late)->work.tokens;
      rest_.push_back(*late++);
    }
    std::ranges::sort(rest_, ByAge{});
    rest_.resize(std::min(rest_.size(), kWindow));
    for (Sequence* sequence : rest_) add_turn(*sequence, false);
  }

 private:
  double cost_of(const Work& work) const { return stretch_ * pace_.seconds(work); }
  TimePoint due(const Sequence& sequence) const {
    return sequence.since + scaled(outlook_.targets.ttft(), kUsableTtft);
  }

  // Moore and Hodgson's rule, which leaves out the fewest: take jobs by deadline, and whenever the
  // newest would be late, drop the costliest so far. One that is dropped is weighed again at the
  // next step, unless its time has passed or the window is full.
  std::vector<Job> choose_jobs(const Lane& lane, double end) {
    std::vector<Job> jobs;
    for (Sequence* sequence : lane.hopeful) {
      if (jobs.size() == kWindow) break;
      if (due(*sequence) <= outlook_.start) {
        order_.given_up.push_back(sequence);
        rest_.push_back(sequence);
        continue;
      }
      const Job job{.sequence = sequence,
                    .cost = cost_of(sequence->work_alone),
                    .due = to_seconds(due(*sequence) - outlook_.start)};
      jobs.push_back(job);
      end += job.cost;
      if (end <= job.due) continue;
      // Backwards, so that of equals the newest goes.
      const auto costliest = std::ranges::max_element(jobs.rbegin(), jobs.rend(), {}, &Job::cost);
      end -= costliest->cost;
      if (rest_.size() >= kWindow) order_.given_up.push_back(costliest->sequence);
      rest_.push_back(costliest->sequence);
      jobs.erase(std::next(costliest).base());
    }
    return jobs;
  }

  void add_turn(Sequence& sequence, bool on_time) {
    order_.turns.push_back(
        {.sequence = &sequence, .due = due(sequence), .on_time = on_time, .ahead = ahead_});
    ahead_ += sequence.work;
  }

  const Outlook& outlook_;
  const Pace& pace_;
  double stretch_;
  Order& order_;
  Work ahead_;
  std::vector<Sequence*> rest_;  // neither aged nor on time
};

}  // namespace

// A lane whose head has aged rises to the best priority that is waiting. It takes turns with the
// lanes there instead of passing them, so an old batch job cannot shut out interactive traffic.
// One that has had no turn in all that time is next, however far its tenant is over its share.
Order order_by_deadline(const Outlook& outlook, const Budget& budget) {
  struct Place {
    std::tuple<int32_t, bool, double, TimePoint, size_t> key;  // the last makes it unique
    const Lane* lane;
  };
  const Backlog::Lanes& lanes = outlook.backlog.lanes();
  const int32_t best = lanes.begin()->second.priority;
  const TimePoint aged = outlook.aged_since();
  std::vector<Place> places;
  places.reserve(lanes.size());
  double weights = 0;
  for (const auto& [key, lane] : lanes) {
    const int32_t priority = lane.has_aged(aged) ? best : lane.priority;
    if (priority == best) weights += lane.share->weight;
    places.push_back(
        {{priority, !lane.is_starved(aged), lane.share->tokens, lane.turn_at, places.size()},
         &lane});
  }
  const auto sorted = std::min<ptrdiff_t>(std::ssize(places), kWindow);
  std::ranges::partial_sort(places, places.begin() + sorted, {}, &Place::key);

  Order order;
  for (const Place& place : places) {
    if (order.turns.size() >= kWindow) break;
    const double share = std::min(place.lane->share->weight / weights, 1.0);
    LaneOrder(outlook, budget.pace, share, order).append(*place.lane);
  }
  return order;
}

}  // namespace takt
