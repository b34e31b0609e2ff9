// The ops that treat each row alone.

#include <algorithm>
#include <array>

#include "tests/ops/rig.h"
#include "tests/ops/suite.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt {
namespace {

using reference::Expected;
using reference::Table;

// On both sides of the usual tile heights. Falling and rising, so that what a larger step leaves
// behind cannot help or harm a smaller one.
constexpr std::array kRowCounts = {300, 1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 33, 64, 65, 129, 4};

struct Shape {
  int32_t outputs;
  int32_t inputs;
};

std::string describe(Shape shape, int32_t rows) {
  return std::to_string(rows) + " rows of " + std::to_string(shape.inputs) + " to " +
         std::to_string(shape.outputs);
}

Table pick_rows(const Table& from, const std::vector<int32_t>& rows) {
  Table picked(static_cast<int32_t>(rows.size()), from.width);
  for (int32_t i = 0; i < picked.rows; ++i) {
    std::ranges::copy(from.row(rows[i]), picked.row(i).begin());
  }
  return picked;
}

void scale_row(Table& table, int32_t row, float factor) {
  for (float& value : table.row(row)) value *= factor;
}

void check_linear(const Device& device, Shape shape, Rows kind, Precision precision,
                  bool has_bias = false) {
  Rig rig(device, small_config());
  const int32_t most = kind == Rows::kTokens ? rig.config().max_tokens : rig.config().max_sequences;
  const Table weights = rig.random_weights(shape.outputs, shape.inputs);
  const Table values = rig.random(most, shape.inputs);
  const Table bias = round_to_bf16(rig.random(has_bias ? 1 : 0, shape.outputs));
  const Expected expected = linear(values, weights, rig.rounding(precision), bias.values);
  Matrix matrix = rig.pack(weights);
  if (has_bias) matrix.bias = must(rig.ops().pack_vector(to_tensor(bias)));
  const Buffer in = rig.allocate(kind, shape.inputs);
  const Buffer out = rig.allocate(kind, shape.outputs, precision);
  rig.start();
  for (const int32_t count : kRowCounts) {
    const int32_t rows = std::min(count, most);
    rig.write(in, values, rows);
    rig.write_nan(out);
    const Step step = kind == Rows::kTokens ? rig.plain_step(rows) : rig.plain_step(90, rows);
    rig.run(step, [&] { rig.ops().linear(in, matrix, out); });
    ASSERT_EQ(mismatches(rig.read(out, rows), expected), "") << describe(shape, rows);
  }
}

TEST_P(OpSuite, LinearOnRaggedShapes) {
  for (const Shape shape : {Shape{8, 8}, {136, 72}, {264, 200}, {72, 1096}}) {
    check_linear(GetParam(), shape, Rows::kTokens, Precision::kWorking);
  }
}

TEST_P(OpSuite, LinearOnALongInnerSize) {
  check_linear(GetParam(), {24, 4104}, Rows::kTokens, Precision::kWorking);
}

TEST_P(OpSuite, LinearIntoFloatsWithAnOddOutputCount) {
  check_linear(GetParam(), {131, 72}, Rows::kTokens, Precision::kFull);
  for (const Shape shape : {Shape{3, 64}, {131, 576}, {1001, 136}}) {
    check_linear(GetParam(), shape, Rows::kSamples, Precision::kFull);
  }
}

TEST_P(OpSuite, LinearAddsABias) {
  for (const Shape shape : {Shape{264, 72}, {24, 2056}}) {
    check_linear(GetParam(), shape, Rows::kTokens, Precision::kWorking, /*has_bias=*/true);
  }
  check_linear(GetParam(), {131, 72}, Rows::kSamples, Precision::kFull, /*has_bias=*/true);
}

TEST_P(OpSuite, GatedLinearOnRaggedShapes) {
  for (const Shape shape : {Shape{8, 8}, {136, 72}, {264, 200}, {40, 1096}}) {
    Rig rig(GetParam(), small_config());
    const Table gate = rig.random_weights(shape.outputs, shape.inputs);
    const Table up = rig.random_weights(shape.outputs, shape.inputs);
    Table values = rig.random(rig.config().max_tokens, shape.inputs, 2);
    scale_row(values, 1, 64);  // far enough for exp(-gate) to overflow
    const Expected expected = reference::gated_linear(values, gate, up, rig.rounding());
    const Matrix matrix =
        must(rig.ops().pack_gated(to_tensor(gate), to_tensor(up, DataType::kF32)));
    ASSERT_EQ(matrix.outputs, shape.outputs);
    const Buffer in = rig.allocate(Rows::kTokens, shape.inputs);
    const Buffer out = rig.allocate(Rows::kTokens, shape.outputs);
    rig.start();
    for (const int32_t rows : kRowCounts) {
      rig.write(in, values, rows);
      rig.write_nan(out);
      rig.run(rig.plain_step(rows), [&] { rig.ops().gated_linear(in, matrix, out); });
      ASSERT_EQ(mismatches(rig.read(out, rows), expected), "") << describe(shape, rows);
    }
  }
}

TEST_P(OpSuite, ANanRowLeavesItsNeighboursAlone) {
  Rig rig(GetParam(), small_config());
  const Table weights = rig.random_weights(72, 72);
  const Matrix matrix = rig.pack(weights);
  const Buffer in = rig.allocate(Rows::kTokens, 72);
  const Buffer out = rig.allocate(Rows::kTokens, 72);
  rig.start();
  Table values = rig.random(5, 72);
  scale_row(values, 1, kNan);
  scale_row(values, 3, kNan);
  rig.write(in, values);
  rig.run(rig.plain_step(5), [&] { rig.ops().linear(in, matrix, out); });
  const Expected expected = linear(pick_rows(values, {0, 2, 4}), weights, rig.rounding());
  EXPECT_EQ(mismatches(pick_rows(rig.read(out, 5), {0, 2, 4}), expected), "");
}

TEST_P(OpSuite, EmbedReadsATablePackedFromRaggedPartsOfMixedTypes) {
  for (const int32_t width : {8, 72, 576}) {
    Rig rig(GetParam(), small_config());
    Table table(0, width);
    std::vector<Tensor> parts;
    for (const int32_t rows : {37, 5, 89}) {
      const Table part = rig.random(rows, width, 1, Precision::kFull);
      parts.push_back(to_tensor(part, rows == 5 ? DataType::kBf16 : DataType::kF32));
      table.values.insert(table.values.end(), part.values.begin(), part.values.end());
      table.rows += rows;
    }
    const Matrix matrix = must(rig.ops().pack(parts));
    parts.clear();
    ASSERT_EQ(matrix.outputs, rig.config().vocabulary_size);
    ASSERT_EQ(matrix.inputs, width);
    const Buffer residual = rig.allocate(Rows::kTokens, width, Precision::kFull);
    rig.start();
    for (const int32_t rows : {300, 1, 17}) {
      Step step = rig.plain_step(rows);
      for (int32_t row = 0; row < std::min(rows, table.rows); ++row) {
        step.tokens[row] = table.rows - 1 - row;
      }
      rig.write_nan(residual);
      rig.run(step, [&] { rig.ops().embed(matrix, residual); });
      const Expected expected = exactly(round_to_bf16(pick_rows(table, step.tokens)));
      ASSERT_EQ(mismatches(rig.read(residual, rows), expected), "") << rows << " x " << width;
    }
  }
}

void check_add_norm(const Device& device, int32_t width, int32_t rows, bool has_delta) {
  Rig rig(device, small_config());
  const Table gains = round_to_bf16(rig.random(1, width));
  const Vector weight = must(rig.ops().pack_vector(to_tensor(gains)));
  const Buffer delta = rig.allocate(Rows::kTokens, width);
  const Buffer residual = rig.allocate(Rows::kTokens, width, Precision::kFull);
  const Buffer out = rig.allocate(Rows::kTokens, width);
  rig.start();

  Table before = rig.random(rows, width, 1, Precision::kFull);
  Table change = rig.random(rows, width);
  if (rows > 3) {
    for (Table* table : {&before, &change}) {
      scale_row(*table, 1, 0x1p-9F);  // small enough for epsilon to matter
      scale_row(*table, 2, 0);
    }
    before.row(3).back() = 30000;  // real models have such outliers
  }
  rig.write(residual, before);
  rig.write(delta, change);
  rig.write_nan(out);
  rig.run(rig.plain_step(rows),
          [&] { rig.ops().add_norm(has_delta ? &delta : nullptr, residual, weight, out); });

  const Table after = has_delta ? add(before, change) : before;
  const Expected normed = norm(after, gains.values, rig.config().norm_epsilon, rig.rounding());
  EXPECT_EQ(mismatches(rig.read(residual, rows), exactly(after)), "") << rows << " x " << width;
  EXPECT_EQ(mismatches(rig.read(out, rows), normed), "") << rows << " x " << width;
}

TEST_P(OpSuite, AddNorm) {
  for (const bool has_delta : {true, false}) {
    check_add_norm(GetParam(), 8, 1, has_delta);
    check_add_norm(GetParam(), 72, 300, has_delta);
    check_add_norm(GetParam(), 576, 33, has_delta);
    check_add_norm(GetParam(), 8200, 5, has_delta);
  }
}

TEST_P(OpSuite, SelectSamplesCopiesTheSampledRows) {
  for (const int32_t width : {8, 200, 4104}) {
    Rig rig(GetParam(), small_config());
    const Buffer in = rig.allocate(Rows::kTokens, width);
    const Buffer out = rig.allocate(Rows::kSamples, width);
    rig.start();
    // A decode, a middle chunk, a last chunk, and a segment sampled at every token.
    const std::array lengths = {1, 20, 17, 3};
    const std::array samples = {1, 0, 1, 3};
    const auto tables = shuffled_tables(lengths, rig.config().block_size);
    Step step;
    for (size_t i = 0; i < lengths.size(); ++i) {
      add_segment(step, rig.random_tokens(lengths[i]), 0, tables[i], rig.config().block_size);
      for (int32_t left = samples[i]; left > 0; --left) add_sample(step, lengths[i] - left);
    }
    const Table values = rig.random(41, width);
    rig.write(in, values);
    rig.write_nan(out);
    rig.run(step, [&] { rig.ops().select_samples(in, out); });
    EXPECT_EQ(mismatches(rig.read(out, 5), exactly(pick_rows(values, {0, 37, 38, 39, 40}))), "");
  }
}

TEST_P(OpSuite, AStepWithNoSamplesDrawsNothing) {
  Rig rig(GetParam(), small_config());
  const int32_t vocabulary_size = rig.config().vocabulary_size;
  const Matrix head = rig.pack(rig.random_weights(vocabulary_size, 72));
  const Buffer in = rig.allocate(Rows::kTokens, 72);
  const Buffer selected = rig.allocate(Rows::kSamples, 72);
  const Buffer logits = rig.allocate(Rows::kSamples, vocabulary_size, Precision::kFull);
  rig.start();
  rig.write(in, rig.random(9, 72));
  StepResult result;  // reused, as the engine's is
  for (const int32_t samples : {0, 2, 0}) {
    rig.ops().launch(rig.plain_step(9, samples), [&] {
      rig.ops().select_samples(in, selected);
      rig.ops().linear(selected, head, logits);
      rig.ops().sample(logits);
    });
    must(rig.ops().collect(result));
    EXPECT_EQ(std::ssize(result.samples), samples);
  }
}

}  // namespace
}  // namespace takt
