#pragma once

#include <cstdint>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/sampling.h"
#include "takt/core/time.h"

namespace takt {

// Names an export or an import of KV blocks. The engine chooses it, and it is never 0.
using TransferId = uint64_t;

// One sequence to generate, already validated: its token ids are in the vocabulary, the prompt is
// not empty, and prompt plus max_tokens is within the context. The last token drawn is never
// stored, so a request that only wants its prompt scored may fill the context and draw one more.
struct Request {
  RequestId id = 0;
  std::vector<TokenId> prompt;
  Sampling sampling;
  std::vector<LogitBias> logit_bias;  // each token at most once
  // Drawing one of these ends the sequence. They are banned until min_tokens have been drawn.
  std::vector<TokenId> stop_tokens;
  int32_t min_tokens = 0;
  int32_t max_tokens = 1;        // at least 1
  bool prompt_logprobs = false;  // asks for Scored events; sampling.logprobs must be at least 0
  int32_t priority = 0;          // lower is served first
  // Tenants share no cached prefix, and under contention get tokens in proportion to their weights.
  int32_t tenant = 0;
  double tenant_weight = 1;
  TimePoint arrived_at;  // TTFT counts from here
  TimePoint queued_at;
  TimePoint deadline = kNever;
  // The import that brought its prompt's blocks, if any. It ends when this is admitted or ends.
  TransferId import = 0;
};

}  // namespace takt
