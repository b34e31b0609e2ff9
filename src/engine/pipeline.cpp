#include "takt/engine/pipeline.h"

#include <string>
#include <utility>

#include "takt/core/check.h"

namespace takt {
namespace {

Status shutting_down() { return unavailable("the server is shutting down"); }

}  // namespace

Pipeline::Pipeline(const EngineConfig& config, Backend& backend, EngineListener& listener,
                   std::function<TimePoint()> clock, std::optional<Policy> policy)
    : backend_(backend),
      listener_(listener),
      clock_(std::move(clock)),
      inbox_(config),
      scheduler_(config.scheduler, config.cost, policy),
      transfers_(config.scheduler, scheduler_, inbox_, backend.block_store()) {
  TAKT_CHECK(backend.depth() == 1 || backend.depth() == 2);
  inbox_.record({}, scheduler_);
}

Status Pipeline::submit(std::vector<Request> requests) {
  return inbox_.submit(std::move(requests), clock_());
}

EngineStats Pipeline::stats() const {
  EngineStats stats = inbox_.stats(clock_());
  transfers_.add_to(stats);
  return stats;
}

void Pipeline::close() { inbox_.close(shutting_down()); }

bool Pipeline::advance() {
  const TimePoint now = take_mail();
  transfers_.advance(now);
  scheduler_.expire(now);
  const bool planned =
      scheduler_.steps_in_flight() < backend_.depth() && scheduler_.plan(now, step_);
  if (!planned && scheduler_.steps_in_flight() == 0 && !scheduler_.sequences().empty()) {
    transfers_.give_way(now);
  }
  publish();  // first, because either call to the back end may take as long as a step
  if (planned) {
    backend_.launch(step_);
  } else if (scheduler_.steps_in_flight() > 0) {
    collect();
  }
  return !scheduler_.sequences().empty();
}

void Pipeline::shut_down() {
  close();
  const TimePoint now = take_mail();
  transfers_.close(shutting_down(), now);
  scheduler_.abort_all(shutting_down(), now);
  publish();
  while (scheduler_.steps_in_flight() > 0) collect();
}

// Requests' deadlines need no timer: while any request is left a step is in flight or can be
// planned.
void Pipeline::run() {
  while (inbox_.wait(transfers_.next_expiry())) advance();
  shut_down();
}

// Returns the time, read late enough that no event is dated before the call that caused it.
TimePoint Pipeline::take_mail() {
  Inbox::Mail mail = inbox_.take();
  const TimePoint now = clock_();
  if (mail.config) scheduler_.reconfigure(*mail.config, now);
  for (Request& request : mail.requests) {
    if (request.import != 0) transfers_.claim(request.id, request.import);
    scheduler_.add(std::move(request), now);
  }
  for (const RequestId id : mail.cancels) {
    scheduler_.abort(id, cancelled("the request was cancelled"), now);
  }
  return now;
}

void Pipeline::collect() {
  if (const Status status = backend_.collect(result_); !status.ok()) {
    fail(status);
    return;
  }
  const TimePoint now = clock_();
  inbox_.record_step(now);
  listener_.on_step(scheduler_.commit(result_, now));
  publish();
}

void Pipeline::fail(const Status& fault) {
  const std::string message = "the back end failed: " + fault.message();
  inbox_.close(unavailable(message));
  const TimePoint now = take_mail();
  transfers_.close(unavailable(message), now);
  scheduler_.abort_all(internal_error(message), now);
  scheduler_.abandon_steps(now);
  publish();
  listener_.on_fault(fault);
}

void Pipeline::publish() {
  std::vector<Event> events = scheduler_.take_events();
  inbox_.record(events, scheduler_);
  const int32_t lent = scheduler_.tables().num_lent();
  transfers_.filter(events);
  if (scheduler_.tables().num_lent() != lent) inbox_.record({}, scheduler_);
  if (!events.empty()) listener_.on_events(std::move(events));
}

}  // namespace takt
