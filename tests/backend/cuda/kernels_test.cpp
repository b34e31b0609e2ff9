// Shapes chosen from how the kernels divide their work, which the shared op suite cannot know.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/backend/cuda/attention_plan.h"
#include "src/backend/cuda/device.h"
#include "tests/backend/cuda/devices.h"
#include "tests/ops/rig.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt::cuda {
namespace {

using reference::Expected;
using reference::Table;

// Stores `context` tokens of one sequence, then attends with `tokens` more.
void check_attention(OpsConfig config, int32_t context, int32_t tokens, BlockId first_block = 0) {
  config.max_positions = context + tokens;
  config.max_tokens = std::max(context, tokens);
  Rig rig(cuda_device(), config);
  const Buffer qkv =
      rig.allocate(Rows::kTokens, (config.heads + (2 * config.kv_heads)) * config.head_size);
  const Buffer out = rig.allocate(Rows::kTokens, config.heads * config.head_size);
  std::vector<BlockId> table(blocks_for(config.max_positions, config.block_size));
  std::iota(table.rbegin(), table.rend(), first_block);
  rig.start(table.front() + 1);
  rig.poison_cache(qkv, table.back(), 1);  // the only block with slots that stay unwritten

  reference::Context stored(config);
  const auto extend = [&](int32_t position, int32_t count) {
    const Table rows = rig.random(count, qkv.width, 2);
    for (int32_t row = 0; row < count; ++row) stored.store(rows.row(row));
    rig.write(qkv, rows);
    Step step;
    add_segment(step, rig.random_tokens(count), position, table, config.block_size);
    return step;
  };
  rig.run(extend(0, context), [&] { rig.ops().rotate_and_store(qkv, 0, {}); });
  rig.run(extend(context, tokens), [&] {
    rig.ops().rotate_and_store(qkv, 0, {});
    rig.ops().attend(qkv, 0, out);
  });

  const Table rotated = rig.read(qkv, tokens);
  Expected expected(0, out.width);
  for (; expected.rows < tokens; ++expected.rows) {
    stored.attend(rotated.row(expected.rows), context + expected.rows, rig.rounding(),
                  expected.values);
  }
  EXPECT_EQ(mismatches(rig.read(out, tokens), expected), "");
}

TEST(Attention, AGroupOfMoreHeadsThanATileHasRows) {
  OpsConfig config = small_config();
  config.heads = 71;
  check_attention(config, kSplitKeys + 10, 2);
}

// At 3 heads a token, the first warps have no key in the second split, and one warp has both kinds.
TEST(Attention, RowsThatSeeNoKeyOfTheLastSplit) {
  OpsConfig config = small_config(128);
  config.heads = 3;
  check_attention(config, kSplitKeys - 7, kMaxSplitTokens);
}

TEST(Attention, AContextTooLongForSplitsOfTheFixedSize) {
  check_attention(small_config(), (kMaxKeySplits * kSplitKeys) + 70, 1);
}

// The pool is 16 GiB, of which the emulator backs only the pages that are touched.
TEST(Attention, BlocksMoreThanFourBillionElementsIntoThePool) {
  OpsConfig config = small_config(128);
  config.heads = config.kv_heads = 8;
  config.block_size = 256;
  check_attention(config, 300, 1, 16384);
}

}  // namespace
}  // namespace takt::cuda
