#include "takt/scheduler/block_tables.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <utility>

#include "takt/core/check.h"

namespace takt {

BlockTables::BlockTables(const SchedulerConfig& config)
    : block_size_(config.block_size),
      caching_(config.enable_prefix_caching),
      pool_(config.num_blocks) {
  TAKT_CHECK(block_size_ > 0);
}

std::vector<BlockId> BlockTables::find_prefix(Sequence& sequence) {
  std::vector<BlockId> prefix;
  const int32_t limit = most_cached_blocks(sequence);
  for (int32_t block = 0; block < limit; ++block) {
    const std::optional<BlockId> hit = pool_.find(hash_of(sequence, block));
    if (!hit) break;
    prefix.push_back(*hit);
  }
  return prefix;
}

int32_t BlockTables::count_cached(Sequence& sequence) {
  const int32_t limit = most_cached_blocks(sequence);
  int32_t& count = sequence.cached_blocks;
  while (count > 0 && !pool_.find(hash_of(sequence, count - 1)))
    --count;  // tails are evicted first
  while (count < limit && pool_.find(hash_of(sequence, count))) ++count;
  return count * block_size_;
}

int32_t BlockTables::most_cached(const Sequence& sequence, int32_t tokens) const {
  return std::min(tokens / block_size_, most_cached_blocks(sequence)) * block_size_;
}

bool BlockTables::assign(Sequence& sequence, std::vector<BlockId> prefix, int32_t headroom) {
  // A hit that nobody holds uses up a free block just as a new one does.
  const auto held =
      std::ranges::count_if(prefix, [&](BlockId id) { return pool_.holders(id) > 0; });
  if (blocks_for(sequence.known()) - held + headroom > pool_.num_free()) return false;

  for (const BlockId id : prefix) pool_.share(id);
  sequence.published = static_cast<int32_t>(prefix.size());
  sequence.planned = sequence.committed = sequence.published * block_size_;
  sequence.blocks = std::move(prefix);
  TAKT_CHECK(grow(sequence, sequence.known()));
  return true;
}

bool BlockTables::grow(Sequence& sequence, int32_t tokens) {
  while (std::ssize(sequence.blocks) * block_size_ < tokens) {
    if (pool_.num_free() == 0) return false;
    sequence.blocks.push_back(pool_.allocate());
  }
  return true;
}

void BlockTables::trim(Sequence& sequence) {
  const int32_t needed = blocks_for(sequence.planned);
  pool_.release(std::span(sequence.blocks).subspan(needed));
  sequence.blocks.resize(needed);
}

void BlockTables::publish(Sequence& sequence) {
  if (!caching_ || sequence.poisoned) return;
  // A step in flight may compute a token that an ended sequence never records.
  const int32_t full = std::min(sequence.committed, sequence.known()) / block_size_;
  for (; sequence.published < full; ++sequence.published) {
    pool_.publish(sequence.blocks[sequence.published], hash_of(sequence, sequence.published));
  }
}

void BlockTables::forget(const Sequence& sequence) {
  for (const BlockHash& hash : sequence.hashes) pool_.forget(hash);
}

void BlockTables::release(Sequence& sequence) {
  pool_.release(sequence.blocks);
  sequence.blocks.clear();
  sequence.planned = sequence.committed = sequence.published = 0;
}

std::optional<BlockId> BlockTables::lend_cached(const BlockHash& hash) {
  const std::optional<BlockId> hit = pool_.find(hash);
  if (!hit) return std::nullopt;
  pool_.share(*hit);
  ++loans_[*hit];
  return hit;
}

BlockId BlockTables::lend_blank() {
  const BlockId block = pool_.allocate();
  ++loans_[block];
  return block;
}

void BlockTables::take_back(std::span<const BlockId> blocks) {
  pool_.release(blocks);
  for (const BlockId block : blocks) {
    if (--loans_.at(block) == 0) loans_.erase(block);
  }
}

std::vector<BlockHash> BlockTables::hash_prompt(int32_t tenant, std::span<const TokenId> prompt,
                                                int32_t blocks) {
  std::vector<BlockHash> hashes;
  hashes.reserve(blocks);
  for (BlockHash hash = root_hash(tenant); std::ssize(hashes) < blocks;) {
    hash = hasher_.hash(hash, prompt.subspan(hashes.size() * block_size_, block_size_));
    hashes.push_back(hash);
  }
  return hashes;
}

int32_t BlockTables::most_cached_blocks(const Sequence& sequence) const {
  return caching_ ? (sequence.next_sample - 1) / block_size_ : 0;
}

const BlockHash& BlockTables::hash_of(Sequence& sequence, int32_t block) {
  std::vector<BlockHash>& hashes = sequence.hashes;
  while (std::ssize(hashes) <= block) {
    const auto tokens =
        std::span(sequence.tokens).subspan(hashes.size() * block_size_, block_size_);
    const BlockHash parent = hashes.empty() ? root_hash(sequence.request.tenant) : hashes.back();
    hashes.push_back(hasher_.hash(parent, tokens));
  }
  return hashes[block];
}

}  // namespace takt
