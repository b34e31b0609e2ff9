#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/status.h"

// All that a transport of KV blocks has to carry. A decode server fetches from a BlockSource, and a
// prefill server is one, so a transport is a pair of adapters between the two.
namespace takt {

// These two are the messages of transfer.proto, which describes the fields.
struct BlockFormat {
  std::string model;
  std::string layout;
  int32_t block_size = 0;
  int64_t block_bytes = 0;
};

struct PrefillOrder {
  BlockFormat format;
  std::vector<TokenId> prompt;  // empty: only check the format
  int32_t first_block = 0;
  std::string tenant;
  double tenant_weight = 1;
  int32_t priority = 0;
};

// Called from any thread, one call at a time, and perhaps before fetch() returns. It must not
// block.
class BlockSink {
 public:
  virtual ~BlockSink() = default;
  virtual void on_batch(int32_t first_block, std::string bytes) = 0;
  // Exactly once, and last.
  virtual void on_end(const Status& status) = 0;
};

// For any thread. Both do nothing once the stream has ended.
class BlockStream {
 public:
  virtual ~BlockStream() = default;
  // The oldest batch has been dealt with. A source runs only so far ahead of these.
  virtual void acknowledge() = 0;
  virtual void cancel() = 0;
};

class BlockSource {
 public:
  virtual ~BlockSource() = default;
  // Never null. A refusal goes to the sink.
  virtual std::shared_ptr<BlockStream> fetch(PrefillOrder order,
                                             std::shared_ptr<BlockSink> sink) = 0;
};

}  // namespace takt
