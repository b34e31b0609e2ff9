#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/sampling.h"
#include "takt/core/status.h"
#include "takt/core/time.h"

namespace takt {

enum class FinishReason : uint8_t { kNone, kStop, kLength };

// The sequence is in a step for the first time.
struct Scheduled {
  int32_t cached_tokens = 0;
  int32_t imported_tokens = 0;  // those of them that came by Request::import
};

// A prompt token's logprob, for Request::prompt_logprobs. There is one for each position from 1 on:
// in order, once whatever was preempted, and all before the first Generated.
struct Scored {
  TokenId token = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;
};

// A token was drawn. Each position is reported once, whatever was preempted.
struct Generated {
  TokenId token = 0;
  FinishReason finish = FinishReason::kNone;  // set on the last one
  float logprob = 0;
  std::vector<TokenLogprob> top;
};

struct Preempted {};

// A preempted sequence is in a step again.
struct Resumed {};

// The sequence will produce nothing more: it was cancelled, timed out, waited too long or failed.
// A sequence has either one of these or a Generated with a finish reason.
struct Aborted {
  Status status;
};

// The sequence's blocks are free and no step names it. Always its last event.
struct Released {};

struct Event {
  RequestId request = 0;
  TimePoint at;
  std::variant<Scheduled, Scored, Generated, Preempted, Resumed, Aborted, Released> what;
};

// Why a step admitted no more of the queue.
enum class QueueBlock : uint8_t {
  kNone,    // it was empty
  kSlots,   // max-num-seqs
  kMemory,  // the KV pool
  kBudget,  // the step's tokens went to others
};

// A step that has finished.
struct StepRecord {
  TimePoint planned_at;
  TimePoint started_at;  // the later of planned_at and the end of the step before
  TimePoint finished_at;
  int32_t tokens = 0;
  int32_t decode_tokens = 0;  // the rest are prefill
  // Of the decode tokens, those that were guesses, and those of them that proved right.
  int32_t drafted_tokens = 0;
  int32_t accepted_tokens = 0;
  int32_t sequences = 0;
  int32_t waiting = 0;  // left in the queue when it was planned
  QueueBlock block = QueueBlock::kNone;
  double kv_cache_usage = 0;
  // By the cost model: the whole step, and its decodes if they had run without the prefill.
  Duration predicted{};
  Duration predicted_decodes{};
};

}  // namespace takt
