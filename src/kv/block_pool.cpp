#include "takt/kv/block_pool.h"

#include <cstring>

#include "takt/core/check.h"

namespace takt {
namespace {

uint64_t key_of(const BlockHash& hash) {
  uint64_t key = 0;
  std::memcpy(&key, hash.data(), sizeof key);
  return key;
}

}  // namespace

BlockPool::BlockPool(int32_t num_blocks) : num_blocks_(num_blocks) {
  TAKT_CHECK(num_blocks > 0);
  blocks_.resize(static_cast<size_t>(num_blocks) + 1);
  index_.reserve(blocks_.size());  // so that it does not grow in the middle of a step
  blocks_[ring_head()].older = ring_head();
  blocks_[ring_head()].newer = ring_head();
}

BlockId BlockPool::allocate() {
  TAKT_CHECK(num_free() > 0);
  if (blank_.empty()) {
    if (first_untouched_ < num_blocks_) {
      blank_.push_back(first_untouched_++);
    } else {
      unindex(blocks_[ring_head()].newer);
    }
  }
  const BlockId id = blank_.back();
  blank_.pop_back();
  blocks_[id].holders = 1;
  ++num_held_;
  return id;
}

void BlockPool::share(BlockId id) {
  TAKT_CHECK(blocks_[id].indexed);
  if (blocks_[id].holders++ > 0) return;
  unlink(id);
  ++num_held_;
}

void BlockPool::release(std::span<const BlockId> table) {
  for (size_t i = table.size(); i-- > 0;) {
    const BlockId id = table[i];
    TAKT_CHECK(blocks_[id].holders > 0);
    if (--blocks_[id].holders > 0) continue;
    --num_held_;
    if (blocks_[id].indexed) {
      link_newest(id);
    } else {
      blank_.push_back(id);
    }
  }
}

void BlockPool::publish(BlockId id, const BlockHash& hash) {
  Block& block = blocks_[id];
  TAKT_CHECK(block.holders > 0 && !block.indexed);
  block.hash = hash;
  block.indexed = index_.try_emplace(key_of(hash), id).second;
}

std::optional<BlockId> BlockPool::find(const BlockHash& hash) const {
  const auto entry = index_.find(key_of(hash));
  if (entry == index_.end() || blocks_[entry->second].hash != hash) return std::nullopt;
  return entry->second;
}

void BlockPool::forget(const BlockHash& hash) {
  if (const std::optional<BlockId> id = find(hash)) unindex(*id);
}

void BlockPool::unindex(BlockId id) {
  index_.erase(key_of(blocks_[id].hash));
  blocks_[id].indexed = false;
  if (blocks_[id].holders > 0) return;
  unlink(id);
  blank_.push_back(id);
}

void BlockPool::link_newest(BlockId id) {
  const BlockId newest = blocks_[ring_head()].older;
  blocks_[id].older = newest;
  blocks_[id].newer = ring_head();
  blocks_[newest].newer = id;
  blocks_[ring_head()].older = id;
}

void BlockPool::unlink(BlockId id) {
  const Block& block = blocks_[id];
  blocks_[block.older].newer = block.newer;
  blocks_[block.newer].older = block.older;
}

}  // namespace takt
