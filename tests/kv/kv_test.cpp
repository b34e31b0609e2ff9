#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "takt/kv/block_hash.h"
#include "takt/kv/block_pool.h"

namespace takt {
namespace {

using Blocks = std::vector<BlockId>;

std::string hex(const BlockHash& hash) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : hash) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

// Any distinct values serve as hashes.
BlockHash name(BlockId id) { return {static_cast<uint8_t>(id + 1)}; }

Blocks allocate(BlockPool& pool, int count) {
  Blocks blocks(count);
  for (BlockId& id : blocks) id = pool.allocate();
  return blocks;
}

Blocks allocate_and_publish(BlockPool& pool, int count) {
  Blocks blocks = allocate(pool, count);
  for (const BlockId id : blocks) pool.publish(id, name(id));
  return blocks;
}

TEST(BlockHasher, IsSha256OfTheParentAndTheTokens) {
  // From Python: sha256(parent + struct.pack("<3i", 1, 2, 70000)).
  const std::vector<TokenId> tokens = {1, 2, 70000};
  BlockHasher hasher;
  const BlockHash first = hasher.hash(root_hash(0), tokens);
  EXPECT_EQ(hex(first), "955afec4f7c8750a6f3edab0977aa85b4e6cb6eb7b36d3ab79af2c64d65d66c3");
  EXPECT_EQ(hex(hasher.hash(first, tokens)),
            "15ef21980be504ddc2566328dc39e8940f84767e9712444bcc6588f7b83ad191");
}

TEST(BlockPool, ReusesBlankBlocksBeforeTouchingNewOnes) {
  BlockPool pool(100);
  for (int round = 0; round < 3; ++round) {
    const Blocks blocks = allocate(pool, 3);
    EXPECT_EQ(blocks, (Blocks{0, 1, 2}));
    EXPECT_EQ(pool.num_free(), 97);
    pool.release(blocks);
  }
}

TEST(BlockPool, EvictsLastTheOldestTableFirstAndItsTailFirst) {
  BlockPool pool(5);
  const Blocks first = allocate_and_publish(pool, 2);
  const Blocks second = allocate_and_publish(pool, 2);
  pool.release(second);
  pool.release(first);
  EXPECT_EQ(pool.num_free(), 5);

  EXPECT_EQ(allocate(pool, 2), (Blocks{4, 3}));
  EXPECT_FALSE(pool.find(name(3)));
  EXPECT_EQ(pool.find(name(2)), 2);
  EXPECT_EQ(allocate(pool, 3), (Blocks{2, 1, 0}));
}

TEST(BlockPool, AHitMakesABlockTheNewest) {
  BlockPool pool(2);
  pool.release(allocate_and_publish(pool, 1));
  pool.release(allocate_and_publish(pool, 1));
  pool.share(0);
  pool.release(Blocks{0});
  EXPECT_EQ(allocate(pool, 2), (Blocks{1, 0}));
}

TEST(BlockPool, ASharedBlockIsFreeWhenItsLastHolderLeaves) {
  BlockPool pool(1);
  const Blocks table = allocate_and_publish(pool, 1);
  pool.share(table[0]);
  pool.release(table);
  EXPECT_EQ(pool.num_free(), 0);
  pool.release(table);
  EXPECT_EQ(pool.num_free(), 1);
}

TEST(BlockPool, ASecondCopyOfAPrefixStaysPrivate) {
  BlockPool pool(3);
  const Blocks copies = allocate(pool, 2);
  for (const BlockId id : copies) pool.publish(id, name(0));
  pool.release(copies);
  EXPECT_EQ(pool.allocate(), 1);
  EXPECT_EQ(pool.find(name(0)), 0);
}

TEST(BlockPool, ForgottenBlocksBecomeBlank) {
  BlockPool pool(4);
  allocate_and_publish(pool, 2);
  pool.release(Blocks{1});
  for (const BlockId id : {0, 1, 2}) pool.forget(name(id));  // held, free and unknown
  EXPECT_FALSE(pool.find(name(0)) || pool.find(name(1)));
  EXPECT_EQ(pool.holders(0), 1);
  EXPECT_EQ(allocate(pool, 2), (Blocks{1, 2}));
}

TEST(BlockPool, HashesThatDifferOnlyInTheirLastByteAreNotConfused) {
  BlockPool pool(2);
  const Blocks blocks = allocate(pool, 2);
  BlockHash twin = name(0);
  twin.back() = 1;
  pool.publish(blocks[0], name(0));
  pool.publish(blocks[1], twin);
  EXPECT_NE(pool.find(twin), blocks[0]);
  pool.forget(twin);
  pool.release(Blocks{blocks[1]});
  EXPECT_EQ(pool.allocate(), blocks[1]);
  EXPECT_EQ(pool.find(name(0)), blocks[0]);
}

}  // namespace
}  // namespace takt
