#include "takt/transfer/exporter.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "takt/core/quote.h"

namespace takt {
namespace {

using std::to_string;

constexpr size_t kMaxTenants = 65536;
constexpr size_t kMaxTenantBytes = 256;

class ExportStream final : public BlockStream {
 public:
  ExportStream(BlockTransfers& engine, TransferId id) : engine_(engine), id_(id) {}

  void acknowledge() override { engine_.acknowledge(id_); }
  void cancel() override {
    if (id_ != 0) engine_.close_transfer(id_);
  }

 private:
  BlockTransfers& engine_;
  TransferId id_;
};

Status check_format(const BlockFormat& own, const BlockFormat& other) {
  const auto differs = [](const std::string& what, const std::string& here,
                          const std::string& there) {
    return not_found("its " + what + " is " + here + ", and the caller's is " + there);
  };
  if (own.model != other.model) return differs("model", quote(own.model), quote(other.model));
  if (own.block_size != other.block_size) {
    return differs("block-size", to_string(own.block_size), to_string(other.block_size));
  }
  if (own.layout != other.layout) {
    return differs("KV layout", quote(own.layout), quote(other.layout));
  }
  if (own.block_bytes != other.block_bytes) {
    return differs("block length", to_string(own.block_bytes), to_string(other.block_bytes));
  }
  return {};
}

}  // namespace

TransferResult result_of(const Status& status) {
  switch (status.code()) {
    case StatusCode::kOk:
      return TransferResult::kComplete;
    case StatusCode::kResourceExhausted:
      return TransferResult::kRefused;
    case StatusCode::kCancelled:
      return TransferResult::kCancelled;
    default:
      return TransferResult::kFailed;
  }
}

std::shared_ptr<BlockStream> Exporter::fetch(PrefillOrder order, std::shared_ptr<BlockSink> sink) {
  if (order.prompt.empty()) {
    sink->on_end(check_format(config_.format, order.format));
    return std::make_shared<ExportStream>(engine_, 0);
  }
  const Result<TransferId> id = open(std::move(order), sink);
  if (!id.ok()) {
    if (config_.on_end) config_.on_end(result_of(id.status()), 0);
    sink->on_end(id.status());
  }
  return std::make_shared<ExportStream>(engine_, id.ok() ? *id : 0);
}

Result<TransferId> Exporter::open(PrefillOrder order, const std::shared_ptr<BlockSink>& sink) {
  TAKT_RETURN_IF_ERROR(check(order));
  TAKT_ASSIGN_OR_RETURN(const int32_t tenant, index_of(order.tenant));
  const int32_t block_size = config_.format.block_size;
  const int64_t wanted =
      int64_t{transferable_blocks(std::ssize(order.prompt), block_size)} - order.first_block;
  const auto sent = std::make_shared<int64_t>(0);
  const TimePoint now = config_.clock();
  return engine_.open_export(
      {.request = {.prompt = std::move(order.prompt),
                   .priority = order.priority,
                   .tenant = tenant,
                   .tenant_weight = order.tenant_weight,
                   .arrived_at = now,
                   .queued_at = now},
       .first_block = order.first_block,
       .lease = config_.lease,
       .on_batch =
           [sink, sent, block_bytes = config_.format.block_bytes](int32_t first,
                                                                  std::string bytes) {
             *sent += std::ssize(bytes) / block_bytes;
             sink->on_batch(first, std::move(bytes));
           },
       .on_end =
           [sink, sent, wanted, block_size, count = config_.on_end](const Status& status) {
             // A caller that has every block hangs up without waiting for the end.
             const bool taken = *sent == wanted && status.code() == StatusCode::kCancelled;
             if (count) count(result_of(taken ? Status() : status), *sent * block_size);
             sink->on_end(status);
           }});
}

Status Exporter::check(const PrefillOrder& order) const {
  TAKT_RETURN_IF_ERROR(check_format(config_.format, order.format));
  if (std::ssize(order.prompt) > config_.max_model_len) {
    return invalid_argument("the prompt has " + to_string(order.prompt.size()) +
                            " tokens; the limit is " + to_string(config_.max_model_len) +
                            " (max-model-len)");
  }
  const auto [least, most] = std::ranges::minmax(order.prompt);
  if (least < 0 || most >= config_.vocabulary_size) {
    return invalid_argument("token_ids must be from 0 to " +
                            to_string(config_.vocabulary_size - 1));
  }
  if (!(order.tenant_weight >= 0.001 && order.tenant_weight <= 1e6)) {
    return invalid_argument("tenant_weight must be from 0.001 to 1000000");
  }
  if (order.tenant.size() > kMaxTenantBytes) {
    return invalid_argument("tenant may have " + to_string(kMaxTenantBytes) + " bytes");
  }
  return {};
}

// Negative, so that none shares cached prefixes with a tenant of this server's own.
Result<int32_t> Exporter::index_of(const std::string& tenant) {
  const std::scoped_lock lock(mutex_);
  if (tenants_.size() == kMaxTenants && !tenants_.contains(tenant)) {
    return resource_exhausted("a prefill server tells " + to_string(kMaxTenants) +
                              " tenants apart");
  }
  return tenants_.try_emplace(tenant, -1 - static_cast<int32_t>(tenants_.size())).first->second;
}

}  // namespace takt
