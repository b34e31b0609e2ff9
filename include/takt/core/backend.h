#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "takt/core/status.h"
#include "takt/core/step.h"

namespace takt {

// Copies blocks of the KV cache to and from the host, so that another server can use them. A block
// is opaque bytes: the keys and values of every layer, and the ids of its tokens.
class BlockStore {
 public:
  virtual ~BlockStore() = default;

  // Two stores that run one model can swap blocks if and only if these agree. For any thread.
  virtual std::string block_layout() const = 0;
  virtual int64_t block_bytes() const = 0;

  // For the thread that launches steps. `bytes` is block_bytes() for each block, in order. Steps
  // may be in flight, but none that writes these blocks or, for write_blocks(), names them.
  virtual Status read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) = 0;
  virtual Status write_blocks(std::span<const BlockId> blocks,
                              std::span<const std::byte> bytes) = 0;
};

// Runs whole steps, in the order they were launched. One thread uses it at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  // How many steps may be launched and not yet collected: 1 or 2.
  virtual int depth() const = 0;

  // Keeps no reference to `step`. A fault is reported by the matching collect().
  virtual void launch(const Step& step) = 0;

  // Waits for the oldest launched step. An error is fatal: the back end cannot be used again.
  virtual Status collect(StepResult& result) = 0;

  // Null if blocks cannot be copied. It lives as long as the back end.
  virtual BlockStore* block_store() { return nullptr; }
};

}  // namespace takt
