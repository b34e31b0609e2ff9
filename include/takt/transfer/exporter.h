#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "takt/engine/transfer.h"
#include "takt/metrics/metrics.h"
#include "takt/transfer/source.h"

namespace takt {

// How a transfer that ended with this status is counted.
TransferResult result_of(const Status& status);

struct ExportConfig {
  BlockFormat format;
  int32_t vocabulary_size = 0;
  int32_t max_model_len = 0;
  Duration lease{};
  std::function<TimePoint()> clock = Clock::now;
  // Hears how each order with a prompt ended, and the tokens sent for it. May be empty.
  std::function<void(TransferResult, int64_t tokens)> on_end;
};

// A prefill server's end of transfers: it checks each order and gives it to the engine.
// Thread-safe.
class Exporter final : public BlockSource {
 public:
  // `engine` must outlive the use of any stream.
  Exporter(ExportConfig config, BlockTransfers& engine)
      : config_(std::move(config)), engine_(engine) {}

  std::shared_ptr<BlockStream> fetch(PrefillOrder order, std::shared_ptr<BlockSink> sink) override;

 private:
  Result<TransferId> open(PrefillOrder order, const std::shared_ptr<BlockSink>& sink);
  Status check(const PrefillOrder& order) const;
  Result<int32_t> index_of(const std::string& tenant);

  const ExportConfig config_;
  BlockTransfers& engine_;
  std::mutex mutex_;
  std::map<std::string, int32_t> tenants_;
};

}  // namespace takt
