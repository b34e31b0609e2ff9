#include "exchange.h"

#include <mutex>
#include <utility>
#include <vector>

#include "completion_writer.h"

namespace takt {
namespace {

// For a reply that is not streamed. 4,096 tokens with 20 logprobs each are about 6 MiB.
constexpr int64_t kMaxHeldMiB = 128;

// The calls of one exchange, which the connection or a failure may cancel while more are added.
class Calls {
 public:
  explicit Calls(Service& service) : service_(service) {}

  void add(CallId id) {
    const std::scoped_lock lock(mutex_);
    ids_.push_back(id);
    if (cancelled_) service_.cancel(id);
  }

  void cancel() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(cancelled_, true)) return;
    for (const CallId id : ids_) service_.cancel(id);
  }

 private:
  Service& service_;
  std::mutex mutex_;
  std::vector<CallId> ids_;
  bool cancelled_ = false;
};

// Used only on the thread from which the service calls its sinks.
class Exchange {
 public:
  Exchange(const CompletionRequest& request, const std::string& id, Service& service,
           std::shared_ptr<Outbox> outbox, std::shared_ptr<Calls> calls)
      : writer_(request, id, service.model_name()),
        stream_(request.stream),
        open_(request.prompts.size()),
        service_(service),
        outbox_(std::move(outbox)),
        calls_(std::move(calls)) {}

  int64_t send(size_t prompt, const Delta& delta) {
    if (failed_) return 0;
    if (const auto chunk = writer_.add(prompt, delta)) return outbox_->send_event(*chunk);
    if (writer_.held_bytes() > kMaxHeldMiB << 20) {
      fail(invalid_argument("the reply would be over " + std::to_string(kMaxHeldMiB) +
                            " MiB; set stream, or ask for less"));
    }
    return 0;
  }

  void drop_unread() { outbox_->drop_unread(); }

  void close(const Status& status) {
    if (!status.ok()) fail(status);
    if (--open_ > 0 || failed_) return;
    if (!stream_) {
      outbox_->reply({.body = writer_.whole_reply()});
      return;
    }
    if (const auto chunk = writer_.usage_chunk()) outbox_->send_event(*chunk);
    outbox_->end_stream();
  }

 private:
  void fail(const Status& status) {
    if (std::exchange(failed_, true)) return;
    outbox_->reply(error_reply(status, service_.retry_after()));
    calls_->cancel();
  }

  CompletionWriter writer_;
  bool stream_;
  size_t open_;
  bool failed_ = false;
  Service& service_;
  std::shared_ptr<Outbox> outbox_;
  std::shared_ptr<Calls> calls_;
};

class PromptSink final : public ResponseSink {
 public:
  PromptSink(std::shared_ptr<Exchange> exchange, size_t prompt)
      : exchange_(std::move(exchange)), prompt_(prompt) {}

  int64_t send(const std::string& /*request_id*/, const Delta& delta) override {
    return exchange_->send(prompt_, delta);
  }
  void drop_unread() override { exchange_->drop_unread(); }
  void close(const Status& status) override { exchange_->close(status); }

 private:
  std::shared_ptr<Exchange> exchange_;
  size_t prompt_;
};

}  // namespace

void start_exchange(CompletionRequest request, Service& service, std::shared_ptr<Outbox> outbox) {
  std::string id = request.input.request_id.value_or("");
  if (id.empty()) id = service.random_id();
  request.input.request_id = id;
  if (request.stream) outbox->expect_stream();

  const auto calls = std::make_shared<Calls>(service);
  outbox->on_abandon([calls] { calls->cancel(); });
  const auto exchange = std::make_shared<Exchange>(request, id, service, std::move(outbox), calls);
  for (size_t i = 0; i < request.prompts.size(); ++i) {
    GenerateInput input = request.input;
    input.prompt = std::move(request.prompts[i]);
    calls->add(service.generate(std::move(input), std::make_shared<PromptSink>(exchange, i)));
  }
}

}  // namespace takt
