#include "tests/engine/timed_rig.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <variant>

#include "tests/engine/scenario.h"

namespace takt {

using std::chrono::milliseconds;

Duration LinearCost::predict(const StepShape& shape) const {
  return std::chrono::nanoseconds(6'000'000 + (int64_t{20'000} * shape.tokens) +
                                  (40 * shape.decode_context) + shape.chunk_pairs);
}

EngineConfig timed_config() {
  return {.scheduler = {.num_blocks = 8192,
                        .block_size = 64,
                        .max_num_seqs = 256,
                        .max_num_batched_tokens = 8192,
                        .policy = SchedulingPolicy::kTargets,
                        .ttft_target = milliseconds(500),
                        .itl_target = milliseconds(30)},
          .max_num_waiting_reqs = 10'000,
          .max_num_waiting_tokens = 100'000'000,
          .cost = std::make_shared<LinearCost>()};
}

TimedRig::TimedRig(const EngineConfig& config, int depth)
    : depth_(depth), pipeline_(config, *this, *this, [this] { return now; }) {}

Request TimedRig::request(int32_t prompt_length, int32_t max_tokens) const {
  const RequestId id = served.size() + 1;
  return {.id = id,
          .prompt = std::vector<TokenId>(prompt_length, static_cast<TokenId>(id)),
          .max_tokens = max_tokens};
}

RequestId TimedRig::submit(Request request) { return submit_at(std::move(request), now); }

RequestId TimedRig::submit(int32_t prompt_length, int32_t max_tokens) {
  return submit(request(prompt_length, max_tokens));
}

RequestId TimedRig::submit_at(Request request, TimePoint arrived_at) {
  const RequestId id = request.id;
  served[id].arrived_at = request.arrived_at = request.queued_at = arrived_at;
  served[id].status = pipeline_.submit({std::move(request)});
  return id;
}

void TimedRig::offer(double rate, int count, const std::function<Request(int)>& make) {
  Dice dice(1);
  TimePoint due = now;
  for (int i = 0; i < count; ++i) {
    due += scaled(std::chrono::seconds(1), -std::log(dice.roll(1, 1'000'000) * 1e-6) / rate);
    run_until(due);
    submit_at(make(i), due);
  }
}

void TimedRig::run_steps(size_t count) {
  const size_t end = steps.size() + count;
  while (steps.size() < end && pipeline_.advance()) {
  }
}

void TimedRig::run_until(TimePoint end) {
  while (now < end && pipeline_.advance()) {
  }
  now = std::max(now, end);
}

void TimedRig::run_to_idle() {
  while (pipeline_.advance()) {
  }
}

int TimedRig::count_on_target() const {
  const SchedulerConfig targets = timed_config().scheduler;
  return static_cast<int>(std::ranges::count_if(served, [&](const auto& entry) {
    const Served& one = entry.second;
    return one.status.ok() && one.ttft() <= targets.ttft_target &&
           one.worst_gap <= targets.itl_target;
  }));
}

void TimedRig::launch(const Step& step) {
  const StepShape shape = shape_of(step);
  busy_until_ = std::max(busy_until_, now) + scaled(LinearCost().predict(shape), slowdown(shape));
  in_flight_.emplace_back(busy_until_, step.samples.size());
}

Status TimedRig::collect(StepResult& result) {
  const auto [end, samples] = in_flight_.front();
  in_flight_.pop_front();
  result.samples.resize(samples);
  result.finished_at = end;
  now = std::max(now, end);
  return {};
}

void TimedRig::on_events(std::vector<Event> events) {
  for (const Event& event : events) {
    Served& one = served.at(event.request);
    if (std::holds_alternative<Scheduled>(event.what)) one.started_at = event.at;
    if (std::holds_alternative<Released>(event.what)) one.ended_at = event.at;
    if (const auto* aborted = std::get_if<Aborted>(&event.what)) one.status = aborted->status;
    if (!std::holds_alternative<Generated>(event.what)) continue;
    if (one.tokens++ == 0) {
      one.first_token_at = one.last_token_at = event.at;
      one.first_token_step = steps.size();
    }
    one.worst_gap = std::max(one.worst_gap, event.at - std::exchange(one.last_token_at, event.at));
  }
}

}  // namespace takt
