// `quantization: int8`, on every instruction set that this machine has.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/cpu/target.h"
#include "takt/backend/cpu/cpu_ops.h"
#include "tests/ops/rig.h"
#include "tests/ops/suite.h"
#include "tests/support/must.h"

namespace takt {
namespace {

using reference::Table;

constexpr int kBlock = 32;

class Int8 : public testing::TestWithParam<cpu::Target> {
 protected:
  // Blocks that int8 holds exactly: each is whole numbers up to 127, times its own power of two.
  Table exact_blocks(int rows, int width) {
    Table table(rows, width);
    for (int row = 0; row < rows; ++row) {
      for (int first = 0; first < width; first += kBlock) {
        const auto block = table.row(row).subspan(first, std::min(kBlock, width - first));
        const float scale =
            std::ldexp(rig_.random_below(2) == 0 ? 1.0F : -1.0F, -7 - rig_.random_below(4));
        for (float& value : block) value = scale * static_cast<float>(rig_.random_below(255) - 127);
        block[rig_.random_below(static_cast<int>(block.size()))] = scale * 127;
      }
    }
    return table;
  }

  Table multiply(const Table& values, const Matrix& matrix, bool gated = false) {
    const Buffer in = rig_.allocate(Rows::kTokens, values.width);
    const Buffer out = rig_.allocate(Rows::kTokens, matrix.outputs);
    rig_.write(in, values);
    rig_.write_nan(out);
    rig_.run(rig_.plain_step(values.rows), [&] {
      gated ? rig_.ops().gated_linear(in, matrix, out) : rig_.ops().linear(in, matrix, out);
    });
    return rig_.read(out, values.rows);
  }

  Rig rig_{{.make =
                [](const OpsConfig& config) {
                  cpu::use_target(GetParam());
                  return make_cpu_ops(config, {.threads = 2, .int8 = true});
                }},
           small_config()};
};

INSTANTIATE_TEST_SUITE_P(Cpu, Int8, testing::ValuesIn(cpu::supported_targets()),
                         [](const auto& test) { return test.param.name; });

TEST_P(Int8, ValuesThatFitAreMultipliedAsExactlyAsFloats) {
  const std::array weights = {exact_blocks(8, 8), exact_blocks(131, 72), exact_blocks(40, 2601)};
  const Table up = exact_blocks(131, 72);
  std::vector<Matrix> matrices;
  for (const Table& table : weights) matrices.push_back(rig_.pack(table));
  const Matrix gated = must(rig_.ops().pack_gated(to_tensor(weights[1]), to_tensor(up)));
  rig_.start();
  for (const int rows : {1, 2, 3, 4, 5, 6, 7, 97}) {
    for (size_t i = 0; i < weights.size(); ++i) {
      const Table values = exact_blocks(rows, weights[i].width);
      EXPECT_EQ(
          mismatches(multiply(values, matrices[i]), linear(values, weights[i], rig_.rounding())),
          "")
          << rows << " rows of " << values.width;
    }
    const Table values = exact_blocks(rows, up.width);
    EXPECT_EQ(mismatches(multiply(values, gated, true),
                         reference::gated_linear(values, weights[1], up, rig_.rounding())),
              "");
  }
}

TEST_P(Int8, AnActivationMovesByAtMostHalfAStepOfItsOwnBlock) {
  constexpr int kWidth = 3 * kBlock;
  Table identity(kWidth, kWidth, 0);
  for (int i = 0; i < kWidth; ++i) identity.row(i)[i] = 127;
  const Matrix matrix = rig_.pack(identity);
  rig_.start();
  Table values = rig_.random(20, kWidth);
  values.row(0)[40] = 30000;
  std::ranges::fill(values.row(1), 0.0F);
  const Table out = multiply(values, matrix);
  for (int row = 0; row < values.rows; ++row) {
    for (int i = 0; i < kWidth; ++i) {
      const auto [low, high] = std::ranges::minmax(values.row(row).subspan(i & -kBlock, kBlock));
      EXPECT_NEAR(out.row(row)[i] / 127, values.row(row)[i], 0.5001 * std::max(-low, high) / 127);
    }
  }
}

TEST_P(Int8, WeightsAreCloserThanUnderTheLargestValuesScale) {
  const Table weights = rig_.random_weights(rig_.config().vocabulary_size, 8 * kBlock);
  const Matrix matrix = rig_.pack(weights);
  const Buffer out = rig_.allocate(Rows::kTokens, weights.width, Precision::kFull);
  rig_.start();
  const Step step = rig_.plain_step(200);
  rig_.run(step, [&] { rig_.ops().embed(matrix, out); });
  const Table ours = rig_.read(out, 200);
  double our_squares = 0;
  double plain_squares = 0;
  for (int row = 0; row < ours.rows; ++row) {
    const auto exact = weights.row(step.tokens[row]);
    for (int i = 0; i < ours.width; ++i) {
      const auto [low, high] = std::ranges::minmax(exact.subspan(i & -kBlock, kBlock));
      const double scale = std::max(-low, high) / 127.0;
      plain_squares += std::pow((std::round(exact[i] / scale) * scale) - exact[i], 2);
      our_squares += std::pow(ours.row(row)[i] - exact[i], 2);
    }
  }
  EXPECT_LT(our_squares, 0.9 * plain_squares);
}

TEST_P(Int8, WhatIsNotFiniteSpoilsItsOwnRowOrOutputAndNoOther) {
  Table weights = exact_blocks(40, 72);
  weights.row(7)[33] = kNan;
  weights.row(8)[71] = std::numeric_limits<float>::infinity();
  const Matrix matrix = rig_.pack(weights);
  rig_.start();
  Table values = exact_blocks(4, 72);
  values.row(1)[5] = kNan;
  values.row(2)[70] = -std::numeric_limits<float>::infinity();
  const Table out = multiply(values, matrix);
  for (int row = 0; row < out.rows; ++row) {
    for (int i = 0; i < out.width; ++i) {
      EXPECT_EQ(std::isfinite(out.row(row)[i]), row != 1 && row != 2 && i != 7 && i != 8)
          << row << ", " << i;
    }
  }
}

}  // namespace
}  // namespace takt
