#pragma once

// A connection to the server under test that holds many streams on the caller's one thread.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "takt/core/endpoint.h"
#include "takt/core/ids.h"
#include "takt/core/status.h"
#include "takt/core/time.h"
#include "takt/report/record.h"

namespace takt::load {

struct ClientConfig {
  ServerEndpoint endpoint;
  std::optional<std::string> model;       // unset: the first that the server lists
  bool chat = false;                      // otherwise plain completions
  std::optional<std::string> extra_body;  // a JSON merge patch on each HTTP request
};

struct ServerInfo {
  std::optional<std::string> model;
  std::optional<int32_t> max_context;
  bool simulated = false;
  // Prompts are sent as token ids, which makes their lengths exact, or else as one common word for
  // each id. Either way the ids are below `vocab_size`.
  bool sends_ids = false;
  int32_t vocab_size = 1;
  int32_t max_streams = 1;  // that can be open at once
};

struct Call {
  uint64_t id = 0;  // never used twice on one client
  std::vector<TokenId> prompt;
  int32_t max_tokens = 1;
  TimePoint deadline;
};

struct Chunk {
  std::optional<int32_t> tokens;  // unset if the server does not say how many
  bool has_answer = false;        // text or a tool call, as against reasoning
};

struct Ending {
  report::Outcome outcome = report::Outcome::kFailed;
  std::string error;
  bool unreachable = false;
  std::optional<Duration> retry_after;
  std::string finish_reason;
  // As the server tells them.
  std::optional<int32_t> prompt_tokens;
  std::optional<int32_t> output_tokens;
  std::optional<int32_t> cached_tokens;
  std::optional<Duration> queue;
  std::optional<Duration> transfer;
  std::optional<Duration> ttft;
};

struct CallEvent {
  uint64_t call = 0;
  TimePoint at;
  std::variant<Chunk, Ending> what;
};

class Client {
 public:
  virtual ~Client() = default;

  virtual const ServerInfo& info() const = 0;
  virtual TimePoint now() const { return Clock::now(); }
  // Neither blocks. A call has one Ending, after its chunks, unless it is cancelled first.
  virtual void start(const Call& call) = 0;
  virtual void cancel(uint64_t call) = 0;
  // Waits for the network until `until` at the latest, and appends what has happened.
  virtual void poll(TimePoint until, std::vector<CallEvent>& events) = 0;
};

// Asks the server what it serves, and so fails if it cannot be reached.
Result<std::unique_ptr<Client>> connect(const ClientConfig& config);

}  // namespace takt::load
