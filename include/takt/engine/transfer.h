#pragma once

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

// A batch of blocks is no larger, unless it is a single block.
inline constexpr int64_t kMaxBatchBytes = int64_t{16} << 20;

// A prompt to compute for another engine.
struct Export {
  Request request;          // only the prompt, priority, tenant, weight and times are used
  int32_t first_block = 0;  // below transferable_blocks()
  Duration lease{};         // it ends if batches wait this long and none is acknowledged
  // With this much unacknowledged, further blocks wait in the pool. A GPU's step makes about as
  // much.
  int64_t window_bytes = int64_t{1} << 30;
  // Gets the transferable blocks in order, as they are computed.
  std::function<void(int32_t first_block, std::string bytes)> on_batch;
  // Called once, and last. It is ok when every batch has been acknowledged.
  std::function<void(const Status&)> on_end;
};

// The blocks to write, from `first_block` on; those before it are cached already. They are fewer
// than the prompt lacks if there is no room for more.
struct ImportRange {
  int32_t first_block = 0;
  int32_t blocks = 0;
};

// A prompt whose blocks will come from elsewhere.
struct Import {
  int32_t tenant = 0;
  std::vector<TokenId> prompt;  // all of it
  int32_t min_tokens = 1;       // if the cache lacks fewer, the range is empty
  int32_t answers = 1;          // requests that will be submitted together with this prompt
  TimePoint queued_at;
  std::function<void(ImportRange)> on_open;
};

// Moves prompts' KV blocks between engines. Any thread may call it, and no call waits for a step.
//
// The callbacks of a call that is refused are never called. The others run on the engine's thread,
// between steps, with no lock held; they may call the engine, and must not block.
//
// The engine ends a transfer, with kResourceExhausted, when transfers hold more than their share of
// the pool or a request cannot go on without its blocks.
class BlockTransfers {
 public:
  virtual ~BlockTransfers() = default;

  // Queues the prompt like any other, and refuses as Engine::submit() does. The listener gets no
  // events for it.
  virtual Result<TransferId> open_export(Export exported) = 0;

  // The oldest batch has left this server.
  virtual void acknowledge(TransferId id) = 0;

  // Holds a place in the queue for the prompt, or refuses with kResourceExhausted. It also holds
  // what is cached of it, and room for the rest.
  virtual Result<TransferId> open_import(Import import) = 0;

  // Enters the next blocks of the range in the prefix index, under hashes computed here, before any
  // request that is submitted later is planned. What has been written stays cached however the
  // import ends. An error ends it.
  virtual Status write_import(TransferId id, std::string bytes,
                              std::function<void(const Status&)> done) = 0;

  // Does nothing for a transfer that is unknown. Even if it has ended, an import must be closed, or
  // else named by the Request::import of a request that is taken.
  virtual void close_transfer(TransferId id) = 0;
};

}  // namespace takt
