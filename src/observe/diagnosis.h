#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "takt/observe/explain.h"
#include "takt/observe/record.h"

namespace takt {

// A cause says where a request's time went. An incident says what was happening to the server.
enum class Incident : uint8_t {
  kBurst,
  kLongPrompt,  // another request's
  kOverload,    // many prompts, at no unusual rate
  kPrompts,     // a few ordinary ones
  kFullSteps,   // decodes leave prompts no room
  kKvShortage,
  kFullBatch,
  kOwnLongPrompt,
  kOwnPrompt,
  kDecoding,
  kStall,
  kTokenizing,
  kTransfer,
};

// The wait for a request's first token, or its worst gap.
struct Wait {
  const RequestRecord* request = nullptr;
  Parts parts;
  TimePoint end;

  Duration length() const { return parts.total(); }
  Period period() const { return {end - length(), end}; }
};

Wait first_token_wait(const RequestRecord& request);
Wait worst_gap_wait(const RequestRecord& request);

struct Burst {
  int64_t requests = 0;
  int64_t tokens = 0;
  Period arrivals;
  double rate_around = 0;  // requests a second
};

// The highest figures of the steps in some period.
struct EngineLoad {
  int32_t sequences = 0;
  int32_t waiting = 0;
  int32_t prefill_tokens = 0;
  double kv_cache_usage = 0;
  Duration longest_step{};
  // The rest are sums.
  int64_t all_tokens = 0;
  int64_t decode_tokens = 0;
  Duration no_budget{};
  Duration no_slot{};
  Duration no_memory{};
};

struct Finding {
  Incident incident = Incident::kPrompts;
  Wait wait;
  // The other requests whose prompts were computed during the wait, and the one with most of that.
  int64_t rivals = 0;
  int64_t rival_tokens = 0;
  const RequestRecord* culprit = nullptr;
  std::optional<Burst> burst;
  std::optional<EngineLoad> load;  // unset if the record has no step from then

  // Whether it queued through steps that had no room for it, and not just for the one under way.
  bool held_by_budget() const;
};

// Reads a wait against all else that the record holds.
class Diagnosis {
 public:
  // `snapshot` must outlive it and its findings.
  explicit Diagnosis(const Snapshot& snapshot);

  Finding of(const Wait& wait) const;

  // The median prompt's tokens that had to be computed.
  int32_t usual_prompt() const { return usual_prompt_; }

 private:
  Incident contention(Finding& finding) const;
  bool is_long(const RequestRecord& request) const;
  std::optional<Burst> burst_around(const RequestRecord& request) const;
  std::optional<EngineLoad> load_in(Period period) const;

  const Snapshot& snapshot_;
  std::vector<const RequestRecord*> arrivals_;  // the valid requests, earliest first
  int32_t usual_prompt_ = 0;
};

int32_t uncached_tokens(const RequestRecord& request);

}  // namespace takt
