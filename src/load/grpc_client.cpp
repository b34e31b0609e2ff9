// Many gRPC streams on one thread, through one completion queue.

#include <fmt/core.h>
#include <grpcpp/completion_queue.h>

#include <charconv>
#include <thread>
#include <unordered_map>

#include "takt/core/quote.h"
#include "takt/grpc/channel.h"
#include "takt/v1/inference.grpc.pb.h"
#include "transports.h"

namespace takt::load {
namespace {

using report::Outcome;
using Stub = v1::InferenceService::Stub;

constexpr int32_t kMaxStreams = 16'384;  // the server's limit for one connection
// gRPC rounds a wait up to its next millisecond, so the last stretch is spent in short naps.
constexpr Duration kCoarseness = std::chrono::microseconds(1500);
constexpr Duration kNap = std::chrono::microseconds(100);

std::chrono::system_clock::time_point after(Duration wait) {
  return std::chrono::system_clock::now() + wait;
}

std::string finish_name(v1::FinishReason reason) {
  if (reason == v1::FINISH_REASON_LENGTH) return "length";
  return reason == v1::FINISH_REASON_TOOL_CALLS ? "tool_calls" : "stop";
}

std::optional<Duration> pushback(const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find("grpc-retry-pushback-ms");
  if (found == trailers.end()) return std::nullopt;
  double milliseconds = -1;
  std::from_chars(found->second.begin(), found->second.end(), milliseconds);
  return server_time(milliseconds);
}

Ending failure(const grpc::Status& status, std::optional<Duration> retry_after) {
  Ending ending{.retry_after = retry_after};
  std::string kind = fmt::format("gRPC status {}", static_cast<int>(status.error_code()));
  const auto name = [&](Outcome outcome, const char* text) {
    ending.outcome = outcome;
    kind = text;
  };
  switch (status.error_code()) {
    case grpc::INVALID_ARGUMENT:
      name(Outcome::kInvalid, "INVALID_ARGUMENT");
      break;
    case grpc::NOT_FOUND:
      name(Outcome::kInvalid, "NOT_FOUND");
      break;
    case grpc::RESOURCE_EXHAUSTED:
      name(Outcome::kRejected, "RESOURCE_EXHAUSTED");
      break;
    case grpc::UNAVAILABLE:
      // A server that refuses says when to come back; a lost connection does not.
      name(retry_after ? Outcome::kRejected : Outcome::kFailed, "UNAVAILABLE");
      ending.unreachable = !retry_after;
      break;
    case grpc::DEADLINE_EXCEEDED:
      return {.outcome = Outcome::kTimedOut, .error = "the deadline passed"};
    default:
      break;
  }
  ending.error = server_error(kind, status.error_message());
  return ending;
}

class GrpcClient final : public Client {
 public:
  GrpcClient(ClientConfig config, std::unique_ptr<Stub> stub, ServerInfo info)
      : config_(std::move(config)), stub_(std::move(stub)), info_(std::move(info)) {}

  GrpcClient(const GrpcClient&) = delete;
  GrpcClient& operator=(const GrpcClient&) = delete;

  ~GrpcClient() override {
    for (auto& [id, stream] : streams_) stream.context.TryCancel();
    std::vector<CallEvent> ignored;
    while (!streams_.empty()) poll(now() + std::chrono::seconds(1), ignored);
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  const ServerInfo& info() const override { return info_; }

  void start(const Call& call) override {
    v1::GenerateRequest request;
    if (config_.chat) {
      v1::Message& message = *request.mutable_chat()->add_messages();
      message.set_role("user");
      message.set_content(spell(call.prompt));
    } else {
      request.mutable_prompt_token_ids()->mutable_ids()->Add(call.prompt.begin(),
                                                             call.prompt.end());
    }
    request.set_max_tokens(call.max_tokens);
    request.set_ignore_eos(true);
    Stream& stream = streams_[call.id];
    stream.id = call.id;
    stream.context.set_deadline(after(call.deadline - now()));
    authorize(config_.endpoint, stream.context);
    stream.reader = stub_->AsyncGenerate(&stream.context, request, &queue_, &stream);
  }

  // The stream lives on until gRPC has finished with it.
  void cancel(uint64_t call) override {
    if (const auto found = streams_.find(call); found != streams_.end()) {
      found->second.context.TryCancel();
    }
  }

  void poll(TimePoint until, std::vector<CallEvent>& events) override {
    const Duration left = until - now();
    void* tag = nullptr;
    bool ok = false;
    const auto limit =
        left > kCoarseness ? after(left - kCoarseness) : std::chrono::system_clock::time_point();
    if (queue_.AsyncNext(&tag, &ok, limit) == grpc::CompletionQueue::GOT_EVENT) {
      advance(*static_cast<Stream*>(tag), ok, events);
    } else if (left <= kCoarseness) {
      std::this_thread::sleep_for(std::min(left, kNap));
    }
  }

 private:
  // Has one operation in the queue at a time, tagged with its address.
  struct Stream {
    enum class Step : uint8_t { kStarting, kReading, kFinishing };

    uint64_t id = 0;
    Step step = Step::kStarting;
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncReader<v1::GenerateResponse>> reader;
    v1::GenerateResponse response;
    grpc::Status status;
    Ending ending{.error = "the stream was cut short"};
  };

  void advance(Stream& stream, bool ok, std::vector<CallEvent>& events) {
    if (stream.step == Stream::Step::kFinishing) {
      if (!stream.status.ok()) stream.ending = failure(stream.status, pushback(stream.context));
      const uint64_t id = stream.id;
      events.push_back({id, now(), std::move(stream.ending)});
      streams_.erase(id);
    } else if (!ok) {
      stream.step = Stream::Step::kFinishing;
      stream.reader->Finish(&stream.status, &stream);
    } else {
      if (stream.step == Stream::Step::kReading) read(stream, events);
      stream.step = Stream::Step::kReading;
      stream.reader->Read(&stream.response, &stream);
    }
  }

  void read(Stream& stream, std::vector<CallEvent>& events) const {
    const v1::GenerateResponse& response = stream.response;
    events.push_back(
        {stream.id, now(),
         Chunk{.tokens = response.token_ids_size(),
               .has_answer = !response.text().empty() || response.tool_calls_size() > 0}});
    if (response.finish_reason() == v1::FINISH_REASON_UNSPECIFIED) return;
    Ending& ending = stream.ending;
    ending = {.outcome = Outcome::kSucceeded,
              .finish_reason = finish_name(response.finish_reason())};
    if (response.has_usage()) {
      ending.prompt_tokens = response.usage().prompt_tokens();
      ending.output_tokens = response.usage().completion_tokens();
      ending.cached_tokens = response.usage().cached_tokens();
    }
    if (response.has_timing()) {
      ending.queue = server_time(response.timing().queue_ms());
      ending.ttft = server_time(response.timing().ttft_ms());
    }
  }

  const ClientConfig config_;
  const std::unique_ptr<Stub> stub_;
  const ServerInfo info_;
  grpc::CompletionQueue queue_;
  std::unordered_map<uint64_t, Stream> streams_;
};

}  // namespace

Result<std::unique_ptr<Client>> connect_grpc(const ClientConfig& config) {
  if (config.extra_body) return invalid_argument("--extra-body needs an http:// or https:// --url");
  TAKT_ASSIGN_OR_RETURN(const auto channel, open_channel(config.endpoint));
  std::unique_ptr<Stub> stub = v1::InferenceService::NewStub(channel);
  grpc::ClientContext context;
  context.set_deadline(after(kProbeTimeout));
  authorize(config.endpoint, context);
  v1::GetModelInfoResponse model;
  if (const grpc::Status status = stub->GetModelInfo(&context, {}, &model); !status.ok()) {
    const bool needs_key = status.error_code() == grpc::UNAUTHENTICATED;
    return unavailable(fmt::format("cannot use {}: {}{}", config.endpoint.url,
                                   quote(status.error_message()),
                                   needs_key ? "; see --api-key" : ""));
  }
  if (config.model && *config.model != model.model()) {
    return not_found(fmt::format("the server has the model {}, not {}", quote(model.model()),
                                 quote(*config.model)));
  }
  ServerInfo info{.model = model.model(),
                  .simulated = model.simulated(),
                  .sends_ids = !config.chat,
                  .vocab_size = config.chat ? kWords : std::max(model.vocab_size(), 1),
                  .max_streams = kMaxStreams};
  if (model.max_model_len() > 0) info.max_context = model.max_model_len();
  return std::make_unique<GrpcClient>(config, std::move(stub), std::move(info));
}

}  // namespace takt::load
