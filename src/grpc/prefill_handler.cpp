#include "prefill_handler.h"

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "generate_stream.h"
#include "parse.h"
#include "takt/transfer/source.h"
#include "wire.h"

namespace takt {
namespace {

PrefillOrder to_order(const v1::PrefillRequest& request) {
  const v1::BlockFormat& format = request.format();
  return {.format = {.model = format.model(),
                     .layout = format.layout(),
                     .block_size = format.block_size(),
                     .block_bytes = format.block_bytes()},
          .prompt = {request.token_ids().begin(), request.token_ids().end()},
          .first_block = request.first_block(),
          .tenant = request.tenant(),
          .tenant_weight = request.tenant_weight(),
          .priority = request.priority()};
}

// gRPC allows one write at a time, so the rest wait here. A batch is acknowledged once it is
// written.
class PrefillStream final : public grpc::ServerWriteReactor<grpc::ByteBuffer>, public BlockSink {
 public:
  PrefillStream(grpc::CallbackServerContext& context, std::atomic<int64_t>& open_streams)
      : context_(context), open_streams_(open_streams) {}

  static void start(const std::shared_ptr<PrefillStream>& stream, BlockSource& source,
                    PrefillOrder order) {
    ++stream->open_streams_;
    stream->self_ = stream;
    // gRPC makes no reaction until the handler has returned the reactor.
    stream->source_ = source.fetch(std::move(order), stream);
  }

  void on_batch(int32_t first_block, std::string bytes) override {
    const std::scoped_lock lock(mutex_);
    if (ending_) return;
    v1::PrefillResponse& response = unsent_.emplace_back();
    response.set_first_block(first_block);
    response.set_blocks(std::move(bytes));
    advance();
  }

  void on_end(const Status& status) override {
    const std::scoped_lock lock(mutex_);
    if (ending_) return;
    if (writing_) context_.TryCancel();  // the caller may never read again
    end(to_wire(status));
  }

 private:
  void OnWriteDone(bool ok) override {
    const std::scoped_lock lock(mutex_);
    writing_ = false;
    if (ok) {
      source_->acknowledge();
    } else {
      source_->cancel();
    }
    if (!ok && !ending_) {
      end(grpc::Status::CANCELLED);
    } else {
      advance();
    }
  }

  void OnCancel() override {
    source_->cancel();
    const std::scoped_lock lock(mutex_);
    if (!ending_) end(grpc::Status::CANCELLED);
  }

  void OnDone() override {
    std::shared_ptr<PrefillStream> last;
    const std::scoped_lock lock(mutex_);
    last.swap(self_);
    --open_streams_;
  }

  void end(const grpc::Status& status) {
    ending_ = status;
    unsent_.clear();
    advance();
  }

  // Starts the next write, or finishes once nothing is left.
  void advance() {
    if (writing_) return;
    if (!unsent_.empty()) {
      current_ = serialize(unsent_.front());
      unsent_.pop_front();
      writing_ = true;
      StartWrite(&current_);
    } else if (ending_) {
      Finish(*ending_);
    }
  }

  grpc::CallbackServerContext& context_;  // valid until OnDone
  std::atomic<int64_t>& open_streams_;
  std::shared_ptr<BlockStream> source_;

  std::mutex mutex_;
  std::shared_ptr<PrefillStream> self_;  // gRPC's share, until OnDone
  std::deque<v1::PrefillResponse> unsent_;
  grpc::ByteBuffer current_;
  bool writing_ = false;
  std::optional<grpc::Status> ending_;
};

}  // namespace

grpc::ServerWriteReactor<grpc::ByteBuffer>* PrefillHandler::Prefill(
    grpc::CallbackServerContext* context, const grpc::ByteBuffer* in) {
  if (!in->Valid()) return end_stream({grpc::INVALID_ARGUMENT, "the call ended without a request"});
  const Status known = service_.access().check_prefill(header(*context, "authorization"));
  if (!known.ok()) return end_stream({grpc::UNAUTHENTICATED, known.message()});
  const Result<BlockSource*> source = service_.block_source();
  if (!source.ok()) return end_stream(to_wire(source.status()));
  v1::PrefillRequest request;
  if (const Status parsed = parse(*in, service_.max_request_bytes(), request); !parsed.ok()) {
    return end_stream(to_wire(parsed));
  }
  const auto stream = std::make_shared<PrefillStream>(*context, open_streams_);
  PrefillStream::start(stream, **source, to_order(request));
  return stream.get();
}

}  // namespace takt
