// The part of Scheduler that turns away, on arrival, what could not start in time.

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "takt/scheduler/scheduler.h"

namespace takt {
namespace {

constexpr double kInTimeWhenJammed = 0.6;

std::string in_ms(double seconds) { return std::to_string(std::llround(seconds * 1000)) + " ms"; }

std::string queue_limit(const Sequence& sequence) {
  return "max-queue-time (" + in_ms(to_seconds(sequence.max_queue_time)) + ")";
}

}  // namespace

// While the queue waits for seats or memory, it moves as it lately has, however cheap its prompts.
double Scheduler::seconds_for(const Work& work) const {
  const bool seated = last_block_ == QueueBlock::kSlots || last_block_ == QueueBlock::kMemory;
  const double seat_seconds = seated ? to_seconds(admissions_.settled_mean()) : 0;
  return std::max(pace_.seconds(work), seat_seconds * static_cast<double>(work.seats));
}

// How long `lane` takes over `work`, while the other lanes get their due.
double Scheduler::seconds_in_lane(const Lane& lane, const Work& work) const {
  const double own = seconds_for(work);
  double better = 0;
  double equal = 0;
  for (const auto& [key, other] : backlog_.lanes()) {
    if (other.priority > lane.priority) break;
    if (other.priority < lane.priority) {
      better += seconds_for(other.work);
    } else if (&other != &lane) {
      equal += std::min(seconds_for(other.work), own * other.share->weight / lane.share->weight);
    }
  }
  return own + equal + std::min(better, kAgeingTargets * to_seconds(targets_.ttft()));
}

Status Scheduler::check_can_start(const Sequence& sequence, const Order& order,
                                  TimePoint now) const {
  const Lane& lane = *sequence.lane;
  const double limit = to_seconds(sequence.expiry - now);
  if (!lane.jammed && seconds_for(backlog_.work()) <= limit) return {};

  const auto turn = std::ranges::find(order.turns, &sequence, &Turn::sequence);
  // The order knows nothing of seats or of other lanes. In a jam, one that would barely make it is
  // likelier to join the jam.
  const double in_time = to_seconds(targets_.ttft()) * (lane.jammed ? kInTimeWhenJammed : 1);
  const bool on_time =
      turn != order.turns.end() && turn->on_time && seconds_in_lane(lane, turn->ahead) <= in_time;
  const double wait = seconds_in_lane(lane, on_time ? turn->ahead : lane.work - sequence.work);
  if (wait > limit) {
    const bool by_deadline = sequence.expiry == sequence.request.deadline;
    return resource_exhausted("the request would wait about " + in_ms(wait) + " to start, past " +
                              (by_deadline ? "its deadline" : queue_limit(sequence)));
  }
  // Later arrivals pass one that is set aside, so the work ahead of it is only part of its wait.
  if (lane.jammed && !on_time) {
    return resource_exhausted(
        "the server is overloaded: the request cannot meet the TTFT target, and others like it "
        "have not started within " +
        queue_limit(sequence));
  }
  return {};
}

// Newest first, so that none is refused for work that came after it and is refused too.
bool Scheduler::refuse_newcomers(Order& order, TimePoint now) {
  const std::vector<RequestId> ids = std::exchange(newcomers_, {});
  if (pace_.token_seconds == 0) return false;
  bool refused = false;
  for (size_t i = ids.size(); i-- > 0;) {
    const auto entry = sequences_.find(ids[i]);
    if (entry == sequences_.end() || entry->second.scheduled) continue;
    Sequence& sequence = entry->second;
    if (sequence.expiry == kNever) continue;
    const Status status = check_can_start(sequence, order, now);
    if (status.ok()) continue;
    std::erase_if(order.turns, [&](const Turn& turn) { return turn.sequence == &sequence; });
    abort(ids[i], status, now);
    refused = true;
  }
  return refused;
}

Duration Scheduler::backlog_time() const {
  return scaled(std::chrono::seconds(1), pace_.seconds(backlog_.work()));
}

}  // namespace takt
