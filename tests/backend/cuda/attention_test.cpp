// Attention at shapes chosen from how its kernels divide their work.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "src/backend/cuda/device.h"
#include "tests/backend/cuda/devices.h"
#include "tests/ops/rig.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt::cuda {
namespace {

using reference::Expected;
using reference::Table;

struct Layout {
  int32_t heads;
  int32_t kv_heads;
  int32_t head_size;
  int32_t block_size;
  bool rotates = true;
};

struct Chunk {
  int32_t sequence;
  int32_t tokens;
};

// Sequences whose blocks hold NaN in every slot that they have not written. Their rows depend on
// the layout and the lengths alone.
class Sequences {
 public:
  Sequences(const CudaOptions& options, Layout layout, const std::vector<int32_t>& lengths,
            BlockId first_block = 0)
      : rig_(cuda_device_with(options), config_for(layout, lengths)),
        qkv_(rig_.allocate(Rows::kTokens,
                           (layout.heads + (2 * layout.kv_heads)) * layout.head_size)),
        out_(rig_.allocate(Rows::kTokens, layout.heads * layout.head_size)),
        tables_(shuffled_tables(lengths, layout.block_size)),
        positions_(lengths.size()) {
    int32_t blocks = first_block;
    for (size_t i = 0; i < lengths.size(); ++i) {
      for (BlockId& block : tables_[i]) block += first_block;
      blocks += static_cast<int32_t>(tables_[i].size());
      inputs_.push_back(rig_.random(lengths[i], qkv_.width, 2));
      queries_.emplace_back(lengths[i], qkv_.width);
      outputs_.emplace_back(lengths[i], out_.width);
    }
    rig_.start(blocks);
    rig_.poison_cache(qkv_, first_block, blocks - first_block);
  }

  // A position's keys and then its values, before they are stored.
  std::span<float> keys_and_values(int32_t sequence, int32_t position) {
    return inputs_[sequence].row(position).subspan(out_.width);
  }

  std::span<const float> output(int32_t sequence, int32_t position) const {
    return outputs_[sequence].row(position);
  }

  void store(const std::vector<Chunk>& chunks) {
    rig_.run(prepare(chunks), [&] { rig_.ops().rotate_and_store(qkv_, 0, {}); });
  }

  void attend(const std::vector<Chunk>& chunks) {
    const Step step = prepare(chunks);
    rig_.write_nan(out_);
    rig_.run(step, [&] {
      rig_.ops().rotate_and_store(qkv_, 0, {});
      rig_.ops().attend(qkv_, 0, out_);
    });
    const Table rotated = rig_.read(qkv_, static_cast<int32_t>(step.tokens.size()));
    const Table results = rig_.read(out_, rotated.rows);
    for (size_t i = 0; i < chunks.size(); ++i) {
      const Segment& segment = step.segments[i];
      for (int32_t offset = 0; offset < segment.token_count; ++offset) {
        const int32_t position = segment.position + offset;
        std::ranges::copy(rotated.row(segment.token_begin + offset),
                          queries_[chunks[i].sequence].row(position).begin());
        std::ranges::copy(results.row(segment.token_begin + offset),
                          outputs_[chunks[i].sequence].row(position).begin());
      }
    }
  }

  // Compares a sequence's outputs, from position `first` on, with the reference.
  std::string mismatches(int32_t sequence, int32_t first = 0) const {
    const Table& rows = inputs_[sequence];
    reference::Context context(rig_.config());
    for (int32_t row = 0; row < rows.rows; ++row) context.store(rows.row(row));
    Expected expected(rows.rows - first, out_.width);
    Table actual(expected.rows, out_.width);
    expected.values.clear();
    for (int32_t row = first; row < rows.rows; ++row) {
      context.attend(queries_[sequence].row(row), row, rig_.rounding(), expected.values);
      std::ranges::copy(outputs_[sequence].row(row), actual.row(row - first).begin());
    }
    return reference::mismatches(actual, expected);
  }

  // How many of a sequence's outputs differ in any bit.
  int64_t differences(const Sequences& other, int32_t sequence) const {
    const std::vector<float>& ours = outputs_[sequence].values;
    const std::vector<float>& theirs = other.outputs_[sequence].values;
    int64_t count = 0;
    for (size_t i = 0; i < ours.size(); ++i) {
      if (std::bit_cast<uint32_t>(ours[i]) != std::bit_cast<uint32_t>(theirs[i])) ++count;
    }
    return count;
  }

 private:
  static OpsConfig config_for(Layout layout, const std::vector<int32_t>& lengths) {
    OpsConfig config = small_config(layout.head_size);
    config.heads = layout.heads;
    config.kv_heads = layout.kv_heads;
    config.block_size = layout.block_size;
    if (!layout.rotates) std::ranges::fill(config.rope_frequencies, 0);
    config.max_positions = std::max(std::ranges::max(lengths), layout.block_size);
    config.max_tokens = std::max(std::reduce(lengths.begin(), lengths.end()), layout.block_size);
    return config;
  }

  Step prepare(const std::vector<Chunk>& chunks) {
    Step step;
    Table rows(0, qkv_.width);
    for (const auto [sequence, tokens] : chunks) {
      add_segment(step, rig_.random_tokens(tokens), positions_[sequence], tables_[sequence],
                  rig_.config().block_size);
      for (int32_t i = 0; i < tokens; ++i, ++rows.rows) {
        const std::span<const float> row = inputs_[sequence].row(positions_[sequence]++);
        rows.values.insert(rows.values.end(), row.begin(), row.end());
      }
    }
    rig_.write(qkv_, rows);
    return step;
  }

  Rig rig_;
  Buffer qkv_;
  Buffer out_;
  std::vector<std::vector<BlockId>> tables_;
  std::vector<int32_t> positions_;
  std::vector<Table> inputs_;
  std::vector<Table> queries_;  // as the device rotated them
  std::vector<Table> outputs_;
};

// Attends to the same two sequences whole, and in chunks and single tokens beside each other.
// Returns how many outputs differ.
int64_t differences_by_schedule(const CudaOptions& options, Layout layout) {
  Sequences whole(options, layout, {300, 40});
  whole.attend({{0, 300}});
  whole.attend({{1, 40}});
  EXPECT_EQ(whole.mismatches(0), "");

  Sequences pieces(options, layout, {300, 40});
  pieces.attend({{0, 1}});
  pieces.attend({{1, 37}, {0, 126}});
  pieces.attend({{0, 1}, {1, 1}});
  pieces.attend({{1, 1}, {0, 1}});
  pieces.attend({{0, 155}, {1, 1}});
  pieces.attend({{0, 15}});
  pieces.attend({{0, 1}});
  return whole.differences(pieces, 0) + whole.differences(pieces, 1);
}

TEST(DeterministicAttention, ARowHasTheSameBitsInAnyBatchOrChunk) {
  for (const Layout layout : {Layout{3, 1, 64, 16}, {1, 1, 128, 16}, {3, 1, 128, 64}}) {
    EXPECT_EQ(differences_by_schedule({.deterministic = true}, layout), 0) << layout.block_size;
    EXPECT_GT(differences_by_schedule({}, layout), 0) << "the schedules would show nothing";
  }
}

class PrefillAttention : public testing::Test {
  void SetUp() override {
    if (must(query_device()).capability != 90) GTEST_SKIP() << "wgmma needs a Hopper GPU";
  }
};

// The chunks start and end on either side of the edges of pages and of tiles, and the last two are
// the portable kernel's. Groups of 3 and 7 leave rows of every tile unused.
TEST_F(PrefillAttention, MatchesTheReferenceInAMixedStep) {
  const std::vector<int32_t> lengths = {129, 64, 449, 256, 191, 300, 9};
  const std::vector<int32_t> stored = {0, 0, 383, 239, 161, 299, 0};
  for (const Layout layout :
       {Layout{1, 1, 128, 64}, {4, 2, 64, 64}, {3, 1, 128, 128}, {7, 1, 64, 256}}) {
    Sequences sequences({}, layout, lengths);
    sequences.store({{2, stored[2]}, {3, stored[3]}, {4, stored[4]}, {5, stored[5]}});
    std::vector<Chunk> chunks;
    for (const int32_t i : {5, 0, 1, 6, 2, 3, 4}) chunks.push_back({i, lengths[i] - stored[i]});
    sequences.attend(chunks);
    for (const Chunk chunk : chunks) {
      EXPECT_EQ(sequences.mismatches(chunk.sequence, stored[chunk.sequence]), "")
          << layout.heads << " heads, sequence " << chunk.sequence;
    }
  }
}

// Under `deterministic` the kernel takes even one token. The slots after it are unwritten, so NaN.
TEST_F(PrefillAttention, NoUnwrittenSlotReachesAResult) {
  const std::vector<int32_t> lengths = {1, 2, 63, 64, 65, 127, 128, 129, 192, 193};
  Sequences sequences({.deterministic = true}, {2, 1, 128, 64}, lengths);
  std::vector<Chunk> last_tokens;
  for (int32_t i = 0; i < std::ssize(lengths); ++i) {
    if (lengths[i] > 1) sequences.store({{i, lengths[i] - 1}});
    last_tokens.push_back({i, 1});
  }
  sequences.attend(last_tokens);
  for (int32_t i = 0; i < std::ssize(lengths); ++i) {
    EXPECT_EQ(sequences.mismatches(i, lengths[i] - 1), "") << lengths[i];
  }
}

TEST_F(PrefillAttention, TakesGroupsUpToAWholeTileAndLeavesLargerOnes) {
  for (const int32_t heads : {71, 128, 129}) {
    Sequences sequences({.deterministic = true}, {heads, 1, 64, 64}, {3});
    sequences.attend({{0, 3}});
    EXPECT_EQ(sequences.mismatches(0), "") << heads;
  }
}

// The blocks are the last of a 60 GiB pool, of which the emulator backs only what is touched.
TEST_F(PrefillAttention, ReachesTheEndOfALargePool) {
  Sequences sequences({}, {2, 2, 128, 64}, {260, 1}, 60 << 14);
  sequences.attend({{0, 260}, {1, 1}});
  EXPECT_EQ(sequences.mismatches(0) + sequences.mismatches(1), "");
}

TEST_F(PrefillAttention, GivesWayToThePortableKernelOnRequest) {
  const auto run = [](const CudaOptions& options, int32_t block_size) {
    Sequences sequences(options, {1, 1, 64, block_size}, {260});
    sequences.attend({{0, 260}});
    return sequences;
  };
  const Sequences portable = run({}, 16);
  EXPECT_EQ(run({.portable_attention = true}, 64).differences(portable, 0), 0);
  EXPECT_GT(run({}, 64).differences(portable, 0), 0);
}

// e4m3 has three bits after the point, steps of 2^-9 below 2^-6, and nothing above 448.
float nearest_e4m3(float value) {
  const float step = std::ldexp(1.0F, std::max(std::ilogb(value), -6) - 3);
  return std::clamp(std::nearbyint(value / step) * step, -448.0F, 448.0F);
}

class Fp8Cache : public testing::Test {
  void SetUp() override {
    if (must(query_device()).capability < 90) GTEST_SKIP() << "an FP8 cache needs sm_90";
  }
};

TEST_F(Fp8Cache, GivesTheBitsOfABf16CacheOfRoundedAndSaturatedValues) {
  for (const Layout layout : {Layout{4, 2, 64, 16, false}, {2, 1, 128, 64, false}}) {
    Sequences narrow({.fp8_cache = true}, layout, {333}, 60 << 14);
    Sequences wide({}, layout, {333});
    for (int32_t position = 0; position < 333; ++position) {
      const std::span<float> values = narrow.keys_and_values(0, position);
      values.back() *= 512;
      values[values.size() - 2] /= 512;
      if (position == 7) values.back() = -INFINITY;
      if (position == 330) values.front() = 1024;
      std::ranges::transform(values, wide.keys_and_values(0, position).begin(),
                             [](float value) { return nearest_e4m3(std::max(value, -1e6F)); });
    }
    for (Sequences* sequences : {&narrow, &wide}) {
      sequences->attend({{0, 70}});
      sequences->store({{0, 259}});
      sequences->attend({{0, 1}});
      sequences->attend({{0, 3}});
    }
    EXPECT_EQ(wide.mismatches(0, 329), "");
    EXPECT_EQ(narrow.differences(wide, 0), 0) << layout.head_size;
  }
}

TEST_F(Fp8Cache, KeepsANan) {
  Sequences sequences({.fp8_cache = true}, {1, 1, 64, 16}, {2});
  sequences.keys_and_values(0, 0).back() = kNan;
  sequences.attend({{0, 2}});
  EXPECT_TRUE(std::isnan(sequences.output(0, 1).back()));
  EXPECT_FALSE(std::isnan(sequences.output(0, 1).front()));
}

TEST(Fp8CacheOption, HalvesABlockOrIsRefusedByName) {
  const auto narrow = make_cuda_ops(small_config(), {.fp8_cache = true});
  if (must(query_device()).capability < 90) {
    EXPECT_TRUE(narrow.status().message().starts_with("kv-cache-dtype: fp8 needs a GPU of sm_90"));
    return;
  }
  ASSERT_TRUE(narrow.ok());
  EXPECT_EQ((*narrow)->cache_bytes_per_block(), 16 * ((2 * 64) + int64_t{sizeof(TokenId)}));
}

}  // namespace
}  // namespace takt::cuda
