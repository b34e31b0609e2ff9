#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "takt/kv/block_hash.h"
#include "takt/kv/block_pool.h"
#include "takt/scheduler/config.h"
#include "takt/scheduler/sequence.h"

namespace takt {

// Fills and empties sequences' block tables from the pool and its prefix index.
class BlockTables {
 public:
  explicit BlockTables(const SchedulerConfig& config);

  const BlockPool& pool() const { return pool_; }
  int32_t blocks_for(int32_t tokens) const { return (tokens + block_size_ - 1) / block_size_; }

  // The indexed blocks that a waiting sequence starts with. They never cover a token whose
  // logits are needed: its last, or one that is still to score the next.
  std::vector<BlockId> find_prefix(Sequence& sequence);

  // The tokens that find_prefix() is likely to cover. It goes on from the last count, so it takes
  // two look-ups when nothing has changed.
  int32_t count_cached(Sequence& sequence);

  // What it would cover if the first `tokens` were in the index.
  int32_t most_cached(const Sequence& sequence, int32_t tokens) const;

  // Gives a waiting sequence `prefix` and new blocks for the rest of its tokens, and starts its
  // counters after the prefix. Does nothing unless that leaves `headroom` blocks free.
  bool assign(Sequence& sequence, std::vector<BlockId> prefix, int32_t headroom);

  // Extends the table to hold `tokens`. Returns false if the pool ran out.
  bool grow(Sequence& sequence, int32_t tokens);

  // Gives up the blocks past its planned tokens.
  void trim(Sequence& sequence);

  // Offers the full, committed blocks to the prefix index. Nothing writes to those again, so
  // sharing them needs no copy.
  void publish(Sequence& sequence);

  // Takes the sequence's prefixes out of the index, whoever computed them.
  void forget(const Sequence& sequence);

  // Empties the table and zeroes the counters.
  void release(Sequence& sequence);

  // Transfers borrow blocks, which they hold as a sequence would.
  int32_t num_lent() const { return static_cast<int32_t>(loans_.size()); }
  std::optional<BlockId> lend_cached(const BlockHash& hash);
  BlockId lend_blank();  // needs a free block
  void publish_lent(BlockId id, const BlockHash& hash) { pool_.publish(id, hash); }
  void take_back(std::span<const BlockId> blocks);

  // Of the first `blocks` of a prompt.
  std::vector<BlockHash> hash_prompt(int32_t tenant, std::span<const TokenId> prompt,
                                     int32_t blocks);

 private:
  int32_t most_cached_blocks(const Sequence& sequence) const;
  const BlockHash& hash_of(Sequence& sequence, int32_t block);

  int32_t block_size_;
  bool caching_;
  BlockPool pool_;
  BlockHasher hasher_;
  boost::unordered_flat_map<BlockId, int32_t> loans_;  // how many times each is lent
};

}  // namespace takt
