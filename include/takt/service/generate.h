#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/status.h"
#include "takt/core/time.h"
#include "takt/metrics/timeline.h"

namespace takt {

// Names one client request for as long as the service runs.
using CallId = uint64_t;

// A request as the client sent it: nothing is checked yet. The fields are the proto's.
struct GenerateInput {
  std::variant<std::monostate, std::string, std::vector<int64_t>> prompt;
  std::optional<int64_t> max_tokens;
  std::optional<int64_t> min_tokens;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int64_t> top_k;
  std::optional<double> min_p;
  std::optional<int64_t> seed;
  std::optional<int64_t> n;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<double> repetition_penalty;
  std::map<int64_t, double> logit_bias;
  std::vector<std::string> stop;
  std::vector<int64_t> stop_token_ids;
  bool ignore_eos = false;
  std::optional<int64_t> logprobs;
  std::optional<std::string> request_id;
  std::optional<std::string> model;

  Status wire_fault;  // why the transport could not read the request, which still counts as one
  int64_t wire_bytes = 0;
  TimePoint arrived_at;
  TimePoint deadline = kNever;
};

struct TokenDetail {
  TokenId token = 0;
  std::string text;  // `bytes` as valid UTF-8
  std::string bytes;
  float logprob = 0;
};

struct PositionLogprobs {
  TokenDetail chosen;
  std::vector<TokenDetail> top;
};

struct Usage {
  int32_t prompt_tokens = 0;
  int32_t completion_tokens = 0;
  int32_t cached_tokens = 0;
};

struct Finish {
  FinishReason reason = FinishReason::kNone;
  Usage usage;
  Timing timing;
};

// One token of one answer, with the text that it lets out.
struct Delta {
  int32_t index = 0;
  TokenId token = 0;
  std::string text;
  std::optional<PositionLogprobs> logprobs;
  std::optional<Finish> finish;
};

// A transport's end of one stream. The service calls it from one thread, which it must not block.
class ResponseSink {
 public:
  virtual ~ResponseSink() = default;

  // Returns how many bytes now wait for the client to read them.
  virtual int64_t send(const std::string& request_id, const Delta& delta) = 0;
  // Forgets what waits, for a client that has stopped reading.
  virtual void drop_unread() = 0;
  // Called exactly once, and last.
  virtual void close(const Status& status) = 0;
};

}  // namespace takt
