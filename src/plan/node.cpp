#include "node.h"

#include <utility>

namespace takt::plan {

// Filler repeats, so every guess at it would be right.
EngineConfig engine_of(const Replica& replica) {
  EngineConfig engine = replica.engine;
  if (replica.seed) engine.cost = replica.seed;
  engine.scheduler.num_speculative_tokens = 0;
  return engine;
}

Node::Node(const Replica& replica, const VirtualTime& time, Usage& usage, OnEvent on_event)
    : config_(replica.engine.scheduler),
      time_(time),
      usage_(usage),
      on_event_(std::move(on_event)),
      backend_({.cost = replica.engine.cost,
                .depth = replica.depth,
                .vocabulary_size = replica.vocabulary_size,
                .filler = {0},
                .jitter = replica.jitter},
               {.now = [this] { return now(); },
                .wait_until = [this](TimePoint end) { waited_until_ = std::max(now(), end); }}),
      pipeline_(engine_of(replica), backend_, *this, [this] { return now(); }) {}

BlockFormat Node::format() {
  return {.block_size = config_.block_size, .block_bytes = backend_.block_store()->block_bytes()};
}

void Node::on_events(std::vector<Event> events) {
  for (const Event& event : events) on_event_(event);
}

void Node::on_step(const StepRecord& step) {
  const double seconds = to_seconds(step.finished_at - step.started_at);
  const double decoding = step.predicted > step.predicted_decodes
                              ? to_seconds(step.predicted_decodes) / to_seconds(step.predicted)
                              : 1;
  ++usage_.steps;
  usage_.decode_seconds += seconds * decoding;
  usage_.prefill_seconds += seconds * (1 - decoding);
  usage_.kv_token_seconds +=
      seconds * step.kv_cache_usage * config_.num_blocks * config_.block_size;
}

}  // namespace takt::plan
