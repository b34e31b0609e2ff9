// rotate_and_store() and attend(), over a paged cache.

#include <algorithm>
#include <array>

#include "tests/ops/rig.h"
#include "tests/ops/suite.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt {
namespace {

using reference::Bounded;
using reference::Expected;
using reference::Table;

struct Layout {
  int32_t heads;
  int32_t kv_heads;
  int32_t head_size;
  int32_t block_size;
  bool head_norms = false;
};

struct Chunk {
  int32_t sequence;
  int32_t tokens;
};

OpsConfig config_for(Layout layout, int32_t max_positions) {
  OpsConfig config = small_config(layout.head_size);
  config.layers = 2;
  config.heads = layout.heads;
  config.kv_heads = layout.kv_heads;
  config.block_size = layout.block_size;
  config.max_positions = max_positions;
  config.rope_scale = layout.kv_heads == 2 ? 1.125F : 1;
  return config;
}

int32_t query_width(const OpsConfig& config) { return config.heads * config.head_size; }

int32_t qkv_width(const OpsConfig& config) {
  return (config.heads + (2 * config.kv_heads)) * config.head_size;
}

struct Gains {
  std::vector<float> values;
  Vector packed;
};

Gains gains_for(Rig& rig, Layout layout) {
  if (!layout.head_norms) return {};
  const Table values = round_to_bf16(rig.random(1, layout.head_size));
  return {values.values, must(rig.ops().pack_vector(to_tensor(values)))};
}

// Feeds sequences through one layer, on the device and in the reference. Every other slot of the
// cache, in both layers, holds NaN.
class Sequences {
 public:
  Sequences(const Device& device, Layout layout, const std::vector<int32_t>& lengths)
      : config_(config_for(layout, std::max(std::ranges::max(lengths), 512))),
        rig_(device, config_),
        key_gains_(gains_for(rig_, layout)),
        layer_(layout.head_size == 64 ? 1 : 0),
        tables_(shuffled_tables(lengths, layout.block_size)),
        positions_(lengths.size()),
        contexts_(lengths.size(), reference::Context(config_, key_gains_.values)),
        qkv_(rig_.allocate(Rows::kTokens, qkv_width(config_))),
        nan_(rig_.allocate(Rows::kTokens, qkv_width(config_))),
        out_(rig_.allocate(Rows::kTokens, query_width(config_))) {
    int32_t blocks = 0;
    for (const auto& table : tables_) blocks += static_cast<int32_t>(table.size());
    rig_.start(blocks);
    rig_.poison_cache(nan_, 0, blocks);
  }

  // Grows a sequence without attending, which keeps long contexts cheap.
  void store(int32_t sequence, int32_t tokens) {
    for (; tokens > 0; tokens -= config_.max_tokens) {
      const Step step = prepare({{sequence, std::min(tokens, config_.max_tokens)}});
      rig_.run(step,
               [&] { rig_.ops().rotate_and_store(qkv_, layer_, {.key = key_gains_.packed}); });
    }
  }

  // Gives `to` the first blocks of `from`, as a hit in the prefix cache does.
  void share(int32_t from, int32_t to) {
    ASSERT_EQ(positions_[from] % config_.block_size, 0);
    std::copy_n(tables_[from].begin(), positions_[from] / config_.block_size, tables_[to].begin());
    positions_[to] = positions_[from];
    contexts_[to] = contexts_[from];
  }

  void attend(const std::vector<Chunk>& chunks) {
    const Step step = prepare(chunks);
    rig_.write_nan(out_);
    rig_.run(step, [&] {
      rig_.ops().rotate_and_store(qkv_, layer_, {.key = key_gains_.packed});
      rig_.ops().rotate_and_store(nan_, 1 - layer_, {});
      rig_.ops().attend(qkv_, layer_, out_);
    });
    // The queries are taken as the device rotated them; the rotation has a test of its own.
    const Table rotated = rig_.read(qkv_, static_cast<int32_t>(step.tokens.size()));
    Expected expected(0, out_.width);
    for (size_t i = 0; i < chunks.size(); ++i) {
      for (int32_t offset = 0; offset < chunks[i].tokens; ++offset) {
        contexts_[chunks[i].sequence].attend(rotated.row(expected.rows++),
                                             step.segments[i].position + offset, rig_.rounding(),
                                             expected.values);
      }
    }
    EXPECT_EQ(mismatches(rig_.read(out_, expected.rows), expected), "")
        << "step " << steps_ << " with " << config_.heads << " heads over " << config_.kv_heads
        << " of size " << config_.head_size << ", blocks of " << config_.block_size;
    ++steps_;
  }

 private:
  Step prepare(const std::vector<Chunk>& chunks) {
    Step step;
    for (const auto [sequence, tokens] : chunks) {
      add_segment(step, rig_.random_tokens(tokens), positions_[sequence], tables_[sequence],
                  config_.block_size);
      positions_[sequence] += tokens;
    }
    Table rows = rig_.random(static_cast<int32_t>(step.tokens.size()), qkv_.width);
    for (size_t i = 0; i < chunks.size(); ++i) {
      const Segment& segment = step.segments[i];
      reference::Context& context = contexts_[chunks[i].sequence];
      for (int32_t offset = 0; offset < segment.token_count; ++offset) {
        context.store(rows.row(segment.token_begin + offset));
      }
      for (int32_t offset = 0; offset < segment.token_count; ++offset) {
        aim(rows.row(segment.token_begin + offset), context, segment.position + offset,
            segment.position + segment.token_count - 1);
      }
    }
    rig_.write(qkv_, rows);
    return step;
  }

  // Among thousands of keys, one that is dropped or wrongly seen moves a random query's output by
  // less than bf16 does. So most queries are made to match one key where kernels tend to go wrong.
  void aim(std::span<float> row, const reference::Context& context, int32_t position,
           int32_t last) {
    for (int32_t head = 0; head < config_.heads; ++head) {
      if (rig_.random_below(4) == 0) continue;
      const int32_t anywhere = rig_.random_below(position + 1);
      const int32_t edge = anywhere - (anywhere % (16 << rig_.random_below(7)));
      const std::array targets = {position, std::min(position + 1, last), anywhere, edge,
                                  std::max(edge - 1, 0)};
      const int32_t target = targets.at(rig_.random_bits() % targets.size());
      std::vector<Bounded> query;
      rotate(config_, context.key(target, head), -position, 0, query);
      // At 16 the score passes 100, where exp() overflows unless the largest is subtracted.
      const double strength = rig_.random_below(8) == 0 ? 16 : 1;
      std::ranges::transform(query, row.begin() + (ptrdiff_t{head} * config_.head_size),
                             [&](Bounded x) { return static_cast<float>(x.value * strength); });
    }
  }

  OpsConfig config_;
  Rig rig_;
  Gains key_gains_;  // aim() needs the queries left as they are
  int32_t layer_;
  std::vector<std::vector<BlockId>> tables_;
  std::vector<int32_t> positions_;
  std::vector<reference::Context> contexts_;
  Buffer qkv_;
  Buffer nan_;
  Buffer out_;
  int steps_ = 0;
};

TEST_P(OpSuite, NormalisesAndRotatesQueriesAtNearAndFarPositions) {
  for (const Layout layout :
       {Layout{3, 1, 64, 256}, {2, 2, 128, 256}, {3, 1, 64, 256, true}, {66, 2, 128, 256, true}}) {
    const OpsConfig config = config_for(layout, 33000);
    const std::array starts = {0, 250, 4090, 32990};
    constexpr int32_t kTokens = 10;
    std::vector<int32_t> lengths;
    for (const int32_t start : starts) lengths.push_back(start + kTokens);
    const auto tables = shuffled_tables(lengths, config.block_size);

    Rig rig(GetParam(), config);
    const Gains gains = gains_for(rig, layout);
    const HeadNorms norms = {.query = gains.packed, .key = gains_for(rig, layout).packed};
    const Buffer qkv = rig.allocate(Rows::kTokens, qkv_width(config));
    rig.start(1 + 2 + 17 + 129);
    Table rows = rig.random(4 * kTokens, qkv.width);
    for (float& value : rows.row(1)) value *= 0x1p-9F;  // small enough for epsilon to matter
    Step step;
    Expected expected(0, query_width(config));
    for (size_t i = 0; i < starts.size(); ++i) {
      add_segment(step, rig.random_tokens(kTokens), starts[i], tables[i], config.block_size);
      for (int32_t position = starts[i]; position < lengths[i]; ++position) {
        norm_and_rotate(config, rows.row(expected.rows++).first(expected.width), gains.values,
                        position, rig.rounding(), expected.values);
      }
    }
    rig.write(qkv, rows);
    rig.run(step, [&] { rig.ops().rotate_and_store(qkv, 0, norms); });
    EXPECT_EQ(mismatches(rig.read(qkv, rows.rows), expected), "")
        << "head size " << config.head_size;
  }
}

TEST_P(OpSuite, AttendsInMixedBatches) {
  for (const Layout layout : {Layout{2, 2, 64, 16},
                              {9, 3, 64, 64},
                              {4, 1, 64, 256},
                              {8, 1, 64, 16},
                              {1, 1, 128, 64},
                              {3, 1, 128, 16},
                              {8, 2, 128, 256},
                              {8, 1, 128, 64}}) {
    Sequences sequences(GetParam(), layout, {3, 66, 136, 259, 18});
    sequences.store(3, 254);
    sequences.attend({{0, 1}, {1, 63}, {2, 5}, {3, 1}});
    sequences.attend({{3, 1}, {2, 130}, {1, 1}, {4, 16}, {0, 1}});
    sequences.attend({{0, 1}, {1, 1}, {2, 1}, {3, 1}, {4, 1}});
    sequences.attend({{4, 1}, {3, 2}, {1, 1}});
  }
}

// Qwen's groups of heads are not powers of two either.
TEST_P(OpSuite, AttendsOverNormalisedKeys) {
  for (const Layout layout : {Layout{7, 1, 64, 16, true}, {10, 2, 128, 64, true}}) {
    Sequences sequences(GetParam(), layout, {70, 22});
    sequences.store(0, 60);
    sequences.attend({{0, 9}, {1, 21}});
    sequences.attend({{1, 1}, {0, 1}});
  }
}

TEST_P(OpSuite, AttendsInAStepAtBothCeilings) {
  const OpsConfig config = small_config();
  std::vector<int32_t> lengths(config.max_sequences, 1);
  lengths[7] += config.max_tokens - config.max_sequences;
  std::vector<Chunk> chunks;
  for (int32_t i = 0; i < config.max_sequences; ++i) chunks.push_back({i, lengths[i]});
  Sequences(GetParam(), {3, 1, 64, 16}, lengths).attend(chunks);
}

TEST_P(OpSuite, AttendsOverLongContexts) {
  for (const Layout layout : {Layout{6, 2, 64, 16}, {4, 1, 128, 64}, {1, 1, 64, 256}}) {
    Sequences sequences(GetParam(), layout, {3100, 1030, 8});
    sequences.store(0, 3055);
    sequences.store(1, 1022);
    sequences.attend({{0, 1}});
    sequences.attend({{2, 3}, {0, 40}, {1, 1}});
    for (int i = 0; i < 4; ++i) sequences.attend({{1, 1}, {0, 1}, {2, 1}});
  }
}

TEST_P(OpSuite, AttendsOverSharedBlocks) {
  Sequences sequences(GetParam(), {4, 1, 64, 16}, {50, 70});
  sequences.store(0, 48);
  sequences.share(0, 1);
  sequences.attend({{0, 1}, {1, 21}});
  sequences.attend({{1, 1}, {0, 1}});
}

TEST_P(OpSuite, CountsTheCacheInBytes) {
  const OpsConfig config = config_for({8, 2, 128, 64}, 512);
  Rig rig(GetParam(), config);
  const int64_t keys_and_values = int64_t{2} * config.layers * config.kv_heads * config.head_size *
                                  config.block_size * int64_t{sizeof(Bf16)};
  EXPECT_GE(rig.ops().cache_bytes_per_block(), keys_and_values);
  EXPECT_LE(rig.ops().cache_bytes_per_block(), keys_and_values * 101 / 100);
}

}  // namespace
}  // namespace takt
