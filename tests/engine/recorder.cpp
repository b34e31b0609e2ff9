#include "tests/engine/recorder.h"

#include <variant>

namespace takt {

void Recorder::on_events(std::vector<Event> events) {
  require(!events.empty() && fault.ok(), "events are not empty, and none follows a fault");
  for (const Event& event : events) record(event);
  after_events(events);
}

void Recorder::on_step(const StepRecord& step) {
  require(fault.ok(), "no step follows a fault");
  require(step.planned_at <= step.started_at && step.started_at <= step.finished_at,
          "a step is planned, starts and finishes");
  require(step.decode_tokens - step.drafted_tokens <= step.sequences &&
              step.sequences <= step.tokens && step.predicted_decodes <= step.predicted,
          "a step's decodes are part of it");
  require((step.waiting == 0) == (step.block == QueueBlock::kNone), "a queue has a cause");
  require(step.accepted_tokens <= step.drafted_tokens, "only guesses are accepted");
  require(step.drafted_tokens == 0 || step.tokens == step.decode_tokens,
          "no guess takes a prompt's time");
  drafted += step.drafted_tokens;
  accepted += step.accepted_tokens;
  ++steps;
  step_tokens += step.tokens;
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
    history.imported_tokens = scheduled->imported_tokens;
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
  } else if (std::holds_alternative<Resumed>(event.what)) {
    require(++history.resumptions == history.preemptions, "Resumed follows Preempted");
  } else {
    require(history.preemptions++ == history.resumptions, "only what runs is preempted");
  }
}

}  // namespace takt
