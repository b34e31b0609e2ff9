// Shapes chosen from how the kernels divide their work, which the shared op suite cannot know.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cuda/gemm.h"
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

int32_t multiprocessors() { return must(query_device()).multiprocessors; }

// Also checks that the row after the step's last is left alone.
void check_gemm(GemmShape shape, Epilogue epilogue) {
  OpsConfig config = small_config();
  config.max_tokens = config.max_positions = shape.tokens + 1;
  Rig rig(cuda_device(), config);
  const bool gated = epilogue == Epilogue::kSwiGlu;
  const int32_t outputs = gated ? shape.weight_rows / 2 : shape.weight_rows;
  const Precision precision = epilogue == Epilogue::kFloat ? Precision::kFull : Precision::kWorking;
  const Table values = rig.random(shape.tokens + 1, shape.depth);
  const Table first = rig.random_weights(outputs, shape.depth);
  const Table second = rig.random_weights(outputs, shape.depth);
  const Matrix matrix =
      gated ? must(rig.ops().pack_gated(to_tensor(first), to_tensor(second))) : rig.pack(first);
  const Buffer in = rig.allocate(Rows::kTokens, shape.depth);
  const Buffer out = rig.allocate(Rows::kTokens, outputs, precision);
  rig.start();
  rig.write(in, values);
  rig.write_nan(out);
  rig.run(rig.plain_step(shape.tokens), [&] {
    gated ? rig.ops().gated_linear(in, matrix, out) : rig.ops().linear(in, matrix, out);
  });

  const Expected expected = gated ? gated_linear(values, first, second, rig.rounding())
                                  : linear(values, first, rig.rounding(precision));
  EXPECT_EQ(mismatches(rig.read(out, shape.tokens), expected), "")
      << shape.tokens << " x " << shape.weight_rows << " x " << shape.depth << ", epilogue "
      << static_cast<int>(epilogue);
  const Table all = rig.read(out, shape.tokens + 1);
  EXPECT_TRUE(std::ranges::all_of(all.row(shape.tokens), [](float x) { return std::isnan(x); }));
}

void check_each_epilogue(GemmShape shape) {
  for (const Epilogue epilogue : {Epilogue::kBf16, Epilogue::kFloat, Epilogue::kSwiGlu}) {
    check_gemm(shape, epilogue);
  }
}

// The width is one that fills the wide tiles' wave, and so would take the narrow ones two.
TEST(Gemm, WideTiles) {
  const GemmShape shape{.tokens = 70, .weight_rows = (256 * multiprocessors()) - 50, .depth = 67};
  ASSERT_EQ(plan_gemm(shape, multiprocessors()).tile_weight_rows, 256);
  check_each_epilogue(shape);
}

// At 4 multiprocessors, each block goes round its ring of stages many times.
TEST(Gemm, AWholeBandOfTilesAndAPartOfOne) {
  for (const int32_t rows : {250, 262}) {
    check_gemm({.tokens = (18 * kTileTokens) + 7, .weight_rows = rows, .depth = 131},
               Epilogue::kBf16);
  }
}

TEST(Gemm, UnevenSplitsOfKAtEachDecodeWidth) {
  for (const int32_t tokens : {7, 9, 31, 64}) {
    const GemmShape shape{.tokens = tokens, .weight_rows = 266, .depth = (23 * kTileDepth) - 5};
    ASSERT_GT(plan_gemm(shape, multiprocessors()).splits, 1);
    check_each_epilogue(shape);
  }
}

TEST(Gemm, UnevenSplitsOfKInRaggedTiles) {
  const GemmShape shape{.tokens = 100, .weight_rows = 138, .depth = (37 * kTileDepth) - 5};
  ASSERT_GT(plan_gemm(shape, multiprocessors()).splits, 1);
  check_each_epilogue(shape);
}

TEST(Gemm, ADecodeRowHasTheSameBitsInAnyBatch) {
  if (must(query_device()).capability != 90) GTEST_SKIP() << "cuBLAS makes no such promise";
  Rig rig(cuda_device(), small_config());
  const Matrix matrix = rig.pack(rig.random_weights(130, 1500));
  const Buffer in = rig.allocate(Rows::kTokens, 1500);
  const Buffer out = rig.allocate(Rows::kTokens, 130, Precision::kFull);
  rig.start();
  rig.write(in, rig.random(kMaxDecodeTokens, 1500));
  const auto first_row = [&](int32_t tokens) {
    rig.write_nan(out);
    rig.run(rig.plain_step(tokens), [&] { rig.ops().linear(in, matrix, out); });
    return rig.read(out, 1).values;
  };
  const std::vector<float> alone = first_row(1);
  for (const int32_t tokens : {9, 17, kMaxDecodeTokens}) EXPECT_EQ(first_row(tokens), alone);
}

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
