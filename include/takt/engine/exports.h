#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/event.h"
#include "takt/engine/transfer.h"
#include "takt/scheduler/scheduler.h"

namespace takt {

// The prompts that an engine computes for others. Each is an ordinary request, whose blocks are
// leased as they appear in the prefix index, until they are copied out. For the engine's thread.
class Exports {
 public:
  // Clients' requests must have ids below this.
  static constexpr RequestId kFirstRequest = RequestId{1} << 63;

  Exports(Scheduler& scheduler, BlockStore* store) : scheduler_(scheduler), store_(store) {}

  // The export's prompt is whole blocks, and its request has been submitted.
  void open(TransferId id, Export exported, int32_t blocks);
  void acknowledge(TransferId id, TimePoint now);
  void end(TransferId id, const Status& status, TimePoint now);
  void end_all(const Status& status, TimePoint now);
  // Ends the one that holds the most blocks. False if none holds any.
  bool give_way(const Status& status, TimePoint now);

  // Must follow each commit, before another step is planned and could evict what it computed.
  void advance(TimePoint now);
  void on_event(const Event& event);

  TimePoint next_expiry() const;
  int32_t size() const { return static_cast<int32_t>(open_.size()); }

 private:
  struct Entry {
    Export exported;
    std::vector<BlockHash> hashes;
    int32_t next = 0;             // the first block that has not been copied
    std::vector<BlockId> leased;  // those from `next` on
    std::deque<int64_t> batches;  // the bytes of each that is unacknowledged
    int64_t unacknowledged = 0;
    TimePoint expiry = kNever;
    Status request_ended = {};  // not ok once its request has

    size_t found() const { return next + leased.size(); }
  };

  Status send(Entry& entry, TimePoint now);

  Scheduler& scheduler_;
  BlockStore* store_;
  std::map<TransferId, Entry> open_;
  int64_t unacknowledged_ = 0;
};

}  // namespace takt
