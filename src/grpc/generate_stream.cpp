#include "generate_stream.h"

#include <grpcpp/alarm.h>

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "parse.h"
#include "wire.h"

namespace takt {
namespace {

// How long a client may take over the rest of an answer that has ended.
constexpr std::chrono::minutes kLinger{5};

TimePoint deadline_of(const grpc::CallbackServerContext& context, TimePoint now) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  // gRPC spells "no deadline" as a date far off, to which adding would overflow.
  return left > std::chrono::hours(24 * 365) ? kNever : now + left;
}

// gRPC allows one write at a time, so the rest wait here. No headers are sent before the first
// token, which leaves a refusal open to gRPC's retries.
class GenerateStream final : public grpc::ServerWriteReactor<grpc::ByteBuffer>,
                             public ResponseSink {
 public:
  GenerateStream(grpc::CallbackServerContext& context, Service& service,
                 std::atomic<int64_t>& open_streams)
      : context_(context), service_(service), open_streams_(open_streams) {}

  static void start(const std::shared_ptr<GenerateStream>& stream, GenerateInput input) {
    ++stream->open_streams_;
    stream->self_ = stream;
    // gRPC makes no reaction until the handler has returned the reactor.
    stream->call_ = stream->service_.generate(std::move(input), stream);
  }

  int64_t send(const std::string& request_id, const Delta& delta) override {
    const grpc::ByteBuffer response = serialize(to_wire(request_id, delta));
    const std::scoped_lock lock(mutex_);
    if (broken_) return 0;
    unread_bytes_ += static_cast<int64_t>(response.Length());
    unread_.push_back(response);
    advance();
    return unread_bytes_;
  }

  void drop_unread() override {
    const std::scoped_lock lock(mutex_);
    forget_unread();
  }

  void close(const Status& status) override {
    const std::scoped_lock lock(mutex_);
    add_retry_hint(context_, status, service_);
    ending_ = to_wire(status);
    if (writing_) {
      linger_.emplace().Set(std::chrono::system_clock::now() + kLinger,
                            [weak = std::weak_ptr(self_)](bool expired) {
                              if (!expired) return;
                              if (const auto stream = weak.lock()) stream->cut_off();
                            });
    }
    advance();
  }

 private:
  void OnWriteDone(bool ok) override {
    const std::scoped_lock lock(mutex_);
    writing_ = false;
    if (!ok) {
      // The client is gone. OnCancel tells the service, which then closes the stream.
      broken_ = true;
      forget_unread();
    }
    advance();
  }

  void OnCancel() override { service_.cancel(call_); }

  void OnDone() override {
    std::shared_ptr<GenerateStream> last;
    const std::scoped_lock lock(mutex_);
    last.swap(self_);
    --open_streams_;
  }

  // Starts the next write, or finishes once nothing is left.
  void advance() {
    if (writing_) return;
    if (!unread_.empty()) {
      current_.Swap(&unread_.front());
      unread_.pop_front();
      unread_bytes_ -= static_cast<int64_t>(current_.Length());
      writing_ = true;
      StartWrite(&current_);
    } else if (ending_) {
      Finish(*ending_);
    }
  }

  void forget_unread() {
    unread_.clear();
    unread_bytes_ = 0;
  }

  void cut_off() {
    const std::scoped_lock lock(mutex_);
    if (self_) context_.TryCancel();
  }

  grpc::CallbackServerContext& context_;  // valid until OnDone
  Service& service_;
  std::atomic<int64_t>& open_streams_;
  CallId call_ = 0;

  std::mutex mutex_;
  std::shared_ptr<GenerateStream> self_;  // gRPC's share, until OnDone
  std::deque<grpc::ByteBuffer> unread_;
  int64_t unread_bytes_ = 0;
  grpc::ByteBuffer current_;
  bool writing_ = false;
  bool broken_ = false;
  std::optional<grpc::Status> ending_;
  std::optional<grpc::Alarm> linger_;
};

class RefusedStream final : public grpc::ServerWriteReactor<grpc::ByteBuffer> {
 public:
  explicit RefusedStream(const grpc::Status& status) { Finish(status); }

 private:
  void OnDone() override { delete this; }
};

}  // namespace

grpc::ServerWriteReactor<grpc::ByteBuffer>* start_generate_stream(
    grpc::CallbackServerContext& context, GenerateInput input, Service& service,
    std::atomic<int64_t>& open_streams) {
  input.deadline = deadline_of(context, Clock::now());
  const auto stream = std::make_shared<GenerateStream>(context, service, open_streams);
  GenerateStream::start(stream, std::move(input));
  return stream.get();
}

grpc::ServerWriteReactor<grpc::ByteBuffer>* end_stream(const grpc::Status& refusal) {
  return new RefusedStream(refusal);
}

std::string_view header(const grpc::CallbackServerContext& context, const char* name) {
  const auto [first, end] = context.client_metadata().equal_range(name);
  if (first == end || std::next(first) != end) return {};
  return {first->second.data(), first->second.size()};
}

void add_retry_hint(grpc::CallbackServerContext& context, const Status& status,
                    const Service& service) {
  if (status.code() != StatusCode::kResourceExhausted &&
      status.code() != StatusCode::kUnavailable) {
    return;
  }
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(service.retry_after());
  context.AddTrailingMetadata("grpc-retry-pushback-ms", std::to_string(wait.count()));
}

}  // namespace takt
