#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "takt/core/ids.h"
#include "takt/kv/block_hash.h"

namespace takt {

// Says who holds each block of the KV cache, and which prefix it contains. A block is free when
// nobody holds it; a free block stays in the prefix index until its memory is needed.
class BlockPool {
 public:
  explicit BlockPool(int32_t num_blocks);

  int32_t num_free() const { return num_blocks_ - num_held_; }
  int32_t num_held() const { return num_held_; }
  int32_t holders(BlockId id) const { return blocks_[id].holders; }

  // Needs a free block. Takes one that was used and holds no prefix, else one never used (which
  // on a CPU is not yet resident), and only then evicts the prefix that has been free longest.
  BlockId allocate();

  // Adds a holder to a block that find() returned.
  void share(BlockId id);

  // Gives up a block table, last block first: a block is useless without those before it, so the
  // tail is evicted first.
  void release(std::span<const BlockId> table);

  // Enters a held, full block in the prefix index, unless another block has that prefix already.
  void publish(BlockId id, const BlockHash& hash);

  std::optional<BlockId> find(const BlockHash& hash) const;

  // Takes a prefix out of the index, if it is there. Its block's holders keep the block.
  void forget(const BlockHash& hash);

 private:
  struct Block {
    int32_t holders = 0;
    bool indexed = false;
    BlockId older = 0;  // neighbours in the ring of free, indexed blocks
    BlockId newer = 0;
    BlockHash hash{};
  };

  BlockId ring_head() const { return num_blocks_; }
  void unindex(BlockId id);
  void link_newest(BlockId id);
  void unlink(BlockId id);

  int32_t num_blocks_;
  int32_t num_held_ = 0;
  BlockId first_untouched_ = 0;
  std::vector<Block> blocks_;   // and one more: the ring's head
  std::vector<BlockId> blank_;  // free, used before and not indexed
  // By the leading bytes of the hash, which keeps it small. A look-up checks the rest, and of two
  // prefixes that share those bytes only one is cached.
  boost::unordered_flat_map<uint64_t, BlockId> index_;
};

}  // namespace takt
