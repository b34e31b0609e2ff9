#include "takt/grpc/prefill_client.h"

#include <condition_variable>
#include <deque>
#include <iterator>
#include <mutex>
#include <utility>

#include "takt/grpc/channel.h"
#include "takt/v1/transfer.grpc.pb.h"
#include "wire.h"

namespace takt {
namespace {

// With this much unacknowledged it stops reading, which holds the sender back.
constexpr int64_t kWindowBytes = int64_t{128} << 20;
constexpr int kMaxMessageBytes = 256 << 20;  // one block, at worst

v1::PrefillRequest to_request(const PrefillOrder& order) {
  v1::PrefillRequest request;
  v1::BlockFormat& format = *request.mutable_format();
  format.set_model(order.format.model);
  format.set_layout(order.format.layout);
  format.set_block_size(order.format.block_size);
  format.set_block_bytes(order.format.block_bytes);
  request.mutable_token_ids()->Add(order.prompt.begin(), order.prompt.end());
  request.set_first_block(order.first_block);
  request.set_tenant(order.tenant);
  request.set_tenant_weight(order.tenant_weight);
  request.set_priority(order.priority);
  return request;
}

// A read is under way unless it is paused, and the hold lasts until no more will be started.
class Call final : public grpc::ClientReadReactor<v1::PrefillResponse>, public BlockStream {
 public:
  Call(const PrefillOrder& order, std::shared_ptr<BlockSink> sink, std::function<void()> on_done)
      : request_(to_request(order)), sink_(std::move(sink)), on_done_(std::move(on_done)) {}

  static void start(const std::shared_ptr<Call>& call, v1::TransferService::Stub& stub,
                    const ServerEndpoint& endpoint) {
    call->self_ = call;
    authorize(endpoint, call->context_);
    stub.async()->Prefill(&call->context_, &call->request_, call.get());
    call->AddHold();
    call->StartRead(&call->response_);
    call->StartCall();
  }

  void acknowledge() override {
    std::unique_lock lock(mutex_);
    if (batches_.empty()) return;
    unacknowledged_ -= batches_.front();
    batches_.pop_front();
    if (unacknowledged_ >= kWindowBytes || !std::exchange(paused_, false)) return;
    lock.unlock();
    StartRead(&response_);
  }

  void cancel() override {
    context_.TryCancel();
    std::unique_lock lock(mutex_);
    cancelled_ = true;
    if (!std::exchange(paused_, false)) return;
    lock.unlock();
    RemoveHold();
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) {
      RemoveHold();
      return;
    }
    std::unique_lock lock(mutex_);
    unacknowledged_ += batches_.emplace_back(std::ssize(response_.blocks()));
    lock.unlock();
    sink_->on_batch(response_.first_block(), std::move(*response_.mutable_blocks()));
    lock.lock();
    paused_ = unacknowledged_ >= kWindowBytes && !cancelled_;
    if (paused_) return;
    lock.unlock();
    StartRead(&response_);
  }

  void OnDone(const grpc::Status& status) override {
    std::exchange(sink_, nullptr)->on_end(status.ok() ? Status() : from_wire(status));
    const std::function<void()> done = std::move(on_done_);
    self_.reset();
    done();
  }

  grpc::ClientContext context_;
  const v1::PrefillRequest request_;
  v1::PrefillResponse response_;
  std::shared_ptr<BlockSink> sink_;
  std::function<void()> on_done_;
  std::shared_ptr<Call> self_;  // gRPC's share

  std::mutex mutex_;
  std::deque<int64_t> batches_;  // the bytes of each that is unacknowledged
  int64_t unacknowledged_ = 0;
  bool paused_ = false;
  bool cancelled_ = false;
};

class Client final : public BlockSource {
 public:
  Client(ServerEndpoint endpoint, const std::shared_ptr<grpc::Channel>& channel)
      : endpoint_(std::move(endpoint)), stub_(channel) {}

  ~Client() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return open_ == 0; });
  }

  std::shared_ptr<BlockStream> fetch(PrefillOrder order, std::shared_ptr<BlockSink> sink) override {
    count(1);
    auto call = std::make_shared<Call>(order, std::move(sink), [this] { count(-1); });
    Call::start(call, stub_, endpoint_);
    return call;
  }

 private:
  void count(int change) {
    const std::scoped_lock lock(mutex_);
    open_ += change;
    changed_.notify_one();
  }

  const ServerEndpoint endpoint_;
  v1::TransferService::Stub stub_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int open_ = 0;
};

}  // namespace

Result<std::shared_ptr<BlockSource>> connect_prefill_server(const ServerEndpoint& endpoint) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // gRPC would wait up to two minutes before it tried a restarted server again.
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // A name with several addresses stands for all of them.
  arguments.SetLoadBalancingPolicyName("round_robin");
  TAKT_ASSIGN_OR_RETURN(const auto channel, open_channel(endpoint, arguments));
  return std::make_shared<Client>(endpoint, channel);
}

}  // namespace takt
