// Attention at shapes chosen from how its kernels divide their work.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "src/backend/cuda/attention_plan.h"
#include "tests/backend/cuda/devices.h"
#include "tests/ops/rig.h"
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
};

struct Chunk {
  int32_t sequence;
  int32_t tokens;
};

// Sequences in a cache whose other slots hold NaN, as fresh memory does on the emulator. Their
// rows depend on the layout and the lengths alone.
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
    config.max_positions = std::ranges::max(lengths);
    config.max_tokens = 0;
    for (const int32_t length : lengths) config.max_tokens += length;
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

}  // namespace
}  // namespace takt::cuda
