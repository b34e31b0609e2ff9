#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/request.h"
#include "takt/core/status.h"
#include "takt/core/time.h"

namespace takt {

// The leading blocks of a prompt that another server can compute. The rest holds at least the last
// token, whose logits are needed.
constexpr int32_t transferable_blocks(int64_t prompt_tokens, int32_t block_size) {
  return static_cast<int32_t>((prompt_tokens - 1) / block_size);
}

// The most blocks in one read or write, which the engine's thread copies without a pause.
constexpr int32_t max_batch_blocks(int64_t block_bytes) {
  constexpr int64_t kBatchBytes = int64_t{16} << 20;
  return static_cast<int32_t>(std::max<int64_t>(kBatchBytes / block_bytes, 1));
}

// Reads or writes that may wait on one transfer. One more ends it with kResourceExhausted.
inline constexpr int32_t kMaxPendingCopies = 256;

// Consecutive blocks of an export.
struct BlockBatch {
  int32_t first_block = 0;
  int32_t blocks = 0;  // 0 answers a read that was still waiting when the last batch went
  bool last = false;   // the export has ended well
  std::string bytes;   // BlockStore::block_bytes() for each block
};

// A prompt whose blocks will come from elsewhere.
struct Import {
  int32_t tenant = 0;
  std::vector<TokenId> prompt;  // all of it
  TimePoint deadline = kNever;  // when its blocks are let go, unless a request has them by then
};

// The blocks to write, from `first_block` on; those before it are cached already. They are fewer
// than the prompt lacks if there is no room for more. With none, the import has ended.
struct ImportRange {
  int32_t first_block = 0;
  int32_t blocks = 0;
};

// Moves prompts' KV blocks between engines. Any thread may call it, and no call waits for a step.
//
// If a call succeeds, its callback is called exactly once, and if not, never. Callbacks run on the
// engine's thread with no lock held, in order for each transfer; they may call the engine, and must
// not block. Copies are made between steps, so keep several waiting: a caller that waits for each
// gets one batch a step.
//
// An error ends the transfer and frees its blocks, and later calls get kNotFound. The engine ends
// one at its deadline (kDeadlineExceeded), and when transfers hold more than their share of the
// pool or a request cannot go on without their blocks (kResourceExhausted).
class BlockTransfers {
 public:
  using OnRead = std::function<void(Result<BlockBatch>)>;
  using OnOpen = std::function<void(ImportRange)>;
  using OnWrite = std::function<void(Status)>;

  virtual ~BlockTransfers() = default;

  // Queues a prompt like any other, and leases its transferable blocks from `first_block` on until
  // they are read or Request::deadline passes. Only the prompt, priority, tenant, weight and times
  // are used. The listener gets no events for it. Refuses as Engine::submit() does.
  virtual Result<TransferId> open_export(Request request, int32_t first_block) = 0;

  // Waits for the next block to be computed, and gives as many as are ready, up to `most_blocks`.
  virtual Status read_export(TransferId id, int32_t most_blocks, OnRead done) = 0;

  // Holds what is cached of the prompt, and room for the rest. Needs prefix caching.
  virtual Result<TransferId> open_import(Import import, OnOpen done) = 0;

  // Enters the next blocks of the range in the prefix index, under hashes computed here. `bytes` is
  // a whole number of blocks. Whatever has been written stays cached however the import ends.
  virtual Status write_import(TransferId id, std::string bytes, OnWrite done) = 0;

  // What waits on it gets kCancelled. Does nothing for a transfer that is unknown or has ended. An
  // import named by Request::import needs no closing once that request is taken.
  virtual void close_transfer(TransferId id) = 0;
};

}  // namespace takt
