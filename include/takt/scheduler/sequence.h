#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/request.h"
#include "takt/core/step.h"
#include "takt/core/time.h"
#include "takt/kv/block_hash.h"
#include "takt/scheduler/guesser.h"

namespace takt {

struct Lane;
struct Sequence;
struct Share;

// By tenant and tokens, so that the longest prefix a sequence shares is with a neighbour.
struct ByText {
  bool operator()(const Sequence* a, const Sequence* b) const;
};

// Prefill that is still to be planned.
struct Work {
  int64_t seats = 0;  // sequences that have to be admitted for it
  int64_t tokens = 0;
  int64_t pairs = 0;  // of a query and a key

  void operator+=(const Work& more) {
    seats += more.seats;
    tokens += more.tokens;
    pairs += more.pairs;
  }
  Work operator-(const Work& less) const {
    return {
        .seats = seats - less.seats, .tokens = tokens - less.tokens, .pairs = pairs - less.pairs};
  }
  bool operator==(const Work&) const = default;
};

// A request inside the scheduler. Steps close the gap between `planned` and length(), whether
// the tokens in it are prompt, output to be computed again, or the one token just drawn.
struct Sequence {
  enum class State : uint8_t {
    kWaiting,
    kRunning,
    kPreempted,  // waits again once no step in flight names it
    kEnded,      // is erased once no step in flight names it
  };

  Sequence(Request from, int64_t arrival_number);

  int32_t known() const { return static_cast<int32_t>(tokens.size()); }
  // These two count the tokens that steps in flight will draw.
  int32_t length() const { return std::max(prompt_length, next_sample); }
  int32_t output_length() const { return length() - prompt_length; }
  bool last_sample_planned() const { return output_length() == request.max_tokens; }
  bool scoring() const { return next_sample < prompt_length; }

  // The most tokens from `position` on that a step with these to spare can take. Each token from
  // the one before `next_sample` on needs a sample.
  int32_t chunk(int32_t position, int32_t spare_tokens, int32_t spare_samples) const {
    return std::min(
        {length() - position, spare_tokens, next_sample - 1 - position + spare_samples});
  }

  // Adds a segment of the next `count` tokens to `step`, with the samples that they reach. Returns
  // how many those are. The count includes the guesses.
  int32_t plan(int32_t count, int32_t block_count, Step& step);

  Request request;              // its prompt has moved to `tokens`
  std::vector<TokenId> tokens;  // the prompt, then the output so far
  int32_t prompt_length;
  // The first position that no step has scored or drawn. A preempted sequence still takes the
  // results of its steps in flight, so this never goes back.
  int32_t next_sample;
  std::vector<LogitBias> early_biases;  // in force until min_tokens: they also ban the stop tokens

  int64_t arrival;            // counts the requests before it
  Duration max_queue_time{};  // the limit when it came
  TimePoint expiry = kNever;  // the deadline, or the end of max_queue_time if that comes first
  State state = State::kWaiting;
  bool scheduled = false;  // has been in a step
  bool poisoned = false;   // its logits were not finite, so its KV cannot be trusted

  int32_t planned = 0;    // tokens handed to launched steps
  int32_t committed = 0;  // tokens confirmed to be in the KV cache
  int32_t steps_in_flight = 0;
  int32_t samples_in_flight = 0;
  int32_t newest_sample = 0;  // into the samples of the newest step that has one for it

  Guesser guesser;
  std::vector<TokenId> guesses;  // that follow `tokens` in the step being planned or in flight

  TimePoint first_token_at;
  TimePoint last_token_at;
  Share* share = nullptr;

  // Its place in the backlog. A running sequence with no lane is decoding.
  Lane* lane = nullptr;
  TimePoint since;  // what its age counts from
  std::set<Sequence*, ByText>::iterator by_text;
  int32_t shared_tokens = 0;  // leading ones that an earlier sequence there was going to compute
  Work work;                  // if it does
  Work work_alone;            // if this one goes first
  int32_t cached_blocks = 0;  // that it would start with, when they were last counted
  int64_t last_step = -1;     // the newest with prefill for it

  std::vector<BlockId> blocks;
  std::vector<BlockHash> hashes;  // of its leading full blocks, computed when first needed
  int32_t published = 0;          // leading blocks found in the prefix index, or offered to it

 private:
  void add_sample(Step& step);
};

}  // namespace takt
