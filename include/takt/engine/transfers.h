#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "takt/engine/exports.h"
#include "takt/engine/imports.h"
#include "takt/engine/inbox.h"
#include "takt/engine/transfer.h"
#include "takt/engine/types.h"

namespace takt {

// Carries other threads' calls to an engine's exports and imports, and holds the two to their share
// of the pool.
class Transfers final : public BlockTransfers {
 public:
  Transfers(const SchedulerConfig& config, Scheduler& scheduler, Inbox& inbox, BlockStore* store);

  // ---- For any thread

  Result<TransferId> open_export(Export exported) override;
  void acknowledge(TransferId id) override;
  Result<TransferId> open_import(Import import) override;
  Status write_import(TransferId id, std::string bytes,
                      std::function<void(const Status&)> done) override;
  void close_transfer(TransferId id) override;
  void add_to(EngineStats& stats) const;

  // ---- For the engine's thread

  // Acts on the calls so far, and on what the last commit computed. The inbox's mail comes first.
  void advance(TimePoint now);
  void claim(RequestId request, TransferId import);
  // Takes out those of exports.
  void filter(std::vector<Event>& events);
  // Ends a transfer that holds blocks; there must be one.
  void give_way(TimePoint now);
  // Ends them all, and refuses later calls.
  void close(const Status& reason, TimePoint now);
  TimePoint next_expiry() const { return exports_.next_expiry(); }

 private:
  using Command = std::function<void(TimePoint)>;

  Status post(Command command);
  void run_commands(TimePoint now);
  void count();

  const int32_t block_size_;
  const int32_t most_blocks_;
  const Scheduler& scheduler_;
  BlockTables& tables_;
  Inbox& inbox_;
  Exports exports_;
  Imports imports_;

  std::mutex mutex_;
  Status closed_;
  std::vector<Command> commands_;

  std::atomic<TransferId> next_id_ = 1;
  std::atomic<int32_t> open_ = 0;
  std::atomic<int32_t> blocks_held_ = 0;
};

}  // namespace takt
