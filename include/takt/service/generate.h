#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/status.h"
#include "takt/core/time.h"
#include "takt/metrics/timeline.h"
#include "takt/service/chat.h"

namespace takt {

// Names one client request for as long as the service runs.
using CallId = uint64_t;

using Prompt = std::variant<std::monostate, std::string, std::vector<int64_t>, Chat>;

// How the refusal of a request that passes the context begins.
inline constexpr std::string_view kContextError = "This model's maximum context length";

// Version 00 has 55; a later one may add fields.
inline constexpr size_t kMaxTraceparentBytes = 256;

// About how much memory it takes.
int64_t held_bytes(const Prompt& prompt);

// Whom a request's key names. Without a tenants file, everyone is this default.
struct Caller {
  int32_t tenant = 0;  // never passes to another name while the server runs
  std::string name = "default";
  double weight = 1;
  std::optional<int32_t> min_priority;
  std::optional<int32_t> max_concurrent_requests;
};

// A request as the client sent it: nothing is checked yet. The fields are the proto's.
struct GenerateInput {
  Prompt prompt;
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
  bool echo = false;
  bool add_special_tokens = true;
  std::optional<std::string> request_id;
  std::optional<std::string> model;
  std::optional<int64_t> priority;

  Caller caller;
  std::optional<std::string> traceparent;  // the header, at most kMaxTraceparentBytes of it
  std::string_view ids_field = "prompt_token_ids";  // what the transport calls a prompt of ids
  TimePoint arrived_at;
  TimePoint deadline = kNever;
};

struct TokenDetail {
  TokenId token = 0;
  std::string text;  // `bytes` as valid UTF-8
  std::string bytes;
  bool special = false;
  std::optional<float> logprob;
};

struct PositionLogprobs {
  TokenDetail chosen;
  std::vector<TokenDetail> top;
};

struct Usage {
  int32_t prompt_tokens = 0;
  int32_t completion_tokens = 0;
  int32_t cached_tokens = 0;
  int32_t imported_tokens = 0;  // from a prefill server; they do not count as cached
};

struct Finish {
  FinishReason reason = FinishReason::kNone;
  bool called_tools = false;  // and then stopped by itself
  Timing timing;
};

// "stop", "length" or "tool_calls".
std::string_view finish_name(const Finish& finish);

// The next piece of a tool call. Only its first piece has the id and the name.
struct ToolCallPiece {
  int32_t index = 0;
  std::string id;
  std::string name;
  std::string arguments;
};

// One token of one answer, with the text that it lets out.
struct Delta {
  int32_t index = 0;
  // Part of the prompt instead. The first such delta has all its text and its first token, which
  // has no probability; if logprobs were asked for, one follows for each further token.
  bool echoed = false;
  std::optional<TokenId> token;  // unset when max_tokens is 0
  std::string text;
  std::string reasoning;
  std::vector<ToolCallPiece> tool_calls;
  std::optional<PositionLogprobs> logprobs;
  Usage usage;  // so far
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
