#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/event.h"
#include "takt/engine/transfer.h"
#include "takt/scheduler/block_tables.h"

namespace takt {

// The prompts whose blocks another engine computes. They go into the prefix index, and are held
// there until their request starts and finds them as it would any others. For the engine's thread.
class Imports {
 public:
  Imports(BlockTables& tables, BlockStore* store, int32_t block_size)
      : tables_(tables), store_(store), block_size_(block_size) {}

  // It leaves `headroom` blocks free, and no more than `most_lent` lent in all.
  ImportRange open(TransferId id, const Import& import, int32_t most_lent, int32_t headroom);
  Status write(TransferId id, std::string_view bytes);
  void end(TransferId id);
  // Ends the newest. False if there is none.
  bool give_way();

  // Nothing more will be written. The import ends when the request starts or is aborted.
  void claim(RequestId request, TransferId id);
  // Fills in Scheduled::imported_tokens.
  void on_event(Event& event);

  int32_t size() const { return static_cast<int32_t>(open_.size()); }

 private:
  struct Entry {
    std::vector<BlockHash> hashes;
    std::vector<BlockId> blocks;  // the cached ones, and then the range
    int32_t first = 0;            // of the range
    int32_t next = 0;             // to be written
  };

  BlockTables& tables_;
  BlockStore* store_;
  int32_t block_size_;
  std::map<TransferId, Entry> open_;
  std::map<RequestId, TransferId> claims_;
};

}  // namespace takt
