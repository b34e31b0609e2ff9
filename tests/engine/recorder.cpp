#include "tests/engine/recorder.h"

#include <variant>

namespace takt {

void Recorder::on_events(std::vector<Event> events) {
  require(!events.empty() && fault.ok(), "events are not empty, and none follows a fault");
  for (const Event& event : events) record(event);
  after_events(events);
}

void Recorder::on_step(const StepRecord& step) {
  const int32_t tokens = step.tokens;
  require(fault.ok(), "no step follows a fault");
  ++steps;
  step_tokens += tokens;
}

void Recorder::on_fault(const Status& status) {
  require(fault.ok() && !status.ok(), "a fault is reported once");
  fault = status;
}

void Recorder::record(const Event& event) {
  History& history = histories[event.request];
  require(!history.released_at, "Released is the last event");
  if (std::holds_alternative<Released>(event.what)) {
    require(history.ended(), "a request has an outcome before it is released");
    history.released_at = event.at;
    history.released_after_steps = steps;
    return;
  }
  require(!history.ended(), "a request has one outcome");
  if (const auto* aborted = std::get_if<Aborted>(&event.what)) {
    require(!aborted->status.ok(), "Aborted has a reason");
    history.status = aborted->status;
    return;
  }
  if (const auto* scheduled = std::get_if<Scheduled>(&event.what)) {
    require(!history.scheduled_at, "Scheduled comes once");
    history.scheduled_at = event.at;
    history.cached_tokens = scheduled->cached_tokens;
    return;
  }
  require(history.scheduled_at.has_value(), "Scheduled comes before tokens and preemptions");
  if (const auto* generated = std::get_if<Generated>(&event.what)) {
    history.finish = generated->finish;
    history.token_times.push_back(event.at);
    history.output.tokens.push_back(generated->token);
    history.output.logprobs.push_back({.token = generated->token, .logprob = generated->logprob});
    for (const TokenLogprob& top : generated->top) history.output.logprobs.push_back(top);
  } else if (const auto* scored = std::get_if<Scored>(&event.what)) {
    require(history.output.tokens.empty(), "the prompt is scored before the first token");
    history.output.scores.push_back({.token = scored->token, .logprob = scored->logprob});
    for (const TokenLogprob& top : scored->top) history.output.scores.push_back(top);
  } else {
    ++history.preemptions;
  }
}

}  // namespace takt
