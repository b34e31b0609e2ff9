// The wgmma GEMM by itself, with each tiling forced in turn.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <sstream>

#include "src/backend/cuda/gemm.h"
#include "src/backend/cuda/inspect.h"
#include "src/backend/cuda/weight_store.h"
#include "tests/backend/cuda/devices.h"
#include "tests/ops/rig.h"
#include "tests/support/must.h"
#include "tests/support/temporary_folder.h"

namespace takt::cuda {
namespace {

using reference::Bounded;
using reference::Expected;
using reference::Table;

constexpr std::array kEpilogues = {Epilogue::kBf16, Epilogue::kFloat, Epilogue::kSwiGlu};

// Few enough that small shapes fill a wave and leave tiles to split.
constexpr int32_t kMultiprocessors = 8;

// Three bits after the leading one, in steps of 2^-9 at the least.
float round_to_fp8(float value) {
  const float step = std::ldexp(1.0F, std::max(std::ilogb(value), -6) - 3);
  return std::min(448.0F, std::nearbyint(std::abs(value) / step) * step) * (value < 0 ? -1.F : 1.F);
}

Table quantized(Table table) {
  for (int32_t row = 0; row < table.rows; ++row) {
    float size = 0x1p-100F;
    for (const float value : table.row(row)) size = std::max(size, std::abs(value));
    for (float& value : table.row(row)) value = round_to_fp8(value * (448 / size)) * (size / 448);
  }
  return table;
}

Table rows_of(const Table& table, int32_t first, int32_t count) {
  Table part(count, table.width);
  std::copy_n(table.row(first).begin(), part.values.size(), part.values.begin());
  return part;
}

Bounded rounded(Bounded x, double rounding) {
  return {x.value, x.error + (rounding * (std::abs(x.value) + x.error))};
}

// FP8 tensor cores keep about 14 bits, and truncate at each of a stage's four steps. So they are
// allowed 2^-11 of the terms' sizes, where the reference allows 2^-23 for each term.
Expected product(const Table& in, const Table& weights, bool is_fp8) {
  Expected sums = reference::linear(is_fp8 ? quantized(in) : in, weights, 0);
  for (Bounded& sum : sums.values) sum.error *= is_fp8 ? 1 + (0x1p12 / in.width) : 1;
  return sums;
}

// Gated, the first half of the sums are the gates.
Expected finished(const Expected& sums, const Table& bias, Epilogue epilogue) {
  const bool gated = epilogue == Epilogue::kSwiGlu;
  Expected out(sums.rows, sums.width / (gated ? 2 : 1));
  for (int32_t row = 0; row < out.rows; ++row) {
    for (int32_t i = 0; i < out.width; ++i) {
      Bounded x = sums.row(row)[i];
      if (gated) {
        // SiLU's slope is at most 1.1.
        const Bounded silu = rounded({x.value / (1 + std::exp(-x.value)), 1.1 * x.error}, 1e-5);
        const Bounded up = sums.row(row)[out.width + i];
        x = {silu.value * up.value,
             (silu.error * (std::abs(up.value) + up.error)) + (up.error * std::abs(silu.value))};
      } else {
        x = rounded({x.value + bias.values[i], x.error}, reference::kFloatError);
      }
      out.row(row)[i] = rounded(x, epilogue == Epilogue::kFloat ? 0 : reference::kBf16Error);
    }
  }
  return out;
}

std::string label(const GemmTiling& tiling, Epilogue epilogue) {
  std::ostringstream text;
  text << tiling.weight_rows << " x " << tiling.tokens << ", cluster " << tiling.cluster << ", "
       << tiling.splits << " splits, epilogue " << static_cast<int>(epilogue);
  return text.str();
}

class Wgmma : public testing::Test {
 protected:
  void SetUp() override {
    if (must(query_device()).capability != 90) GTEST_SKIP() << "wgmma needs a Hopper GPU";
    must(store_.initialise(stream_.get()));
    restart({});
  }

  void restart(WgmmaOptions options) {
    options.multiprocessors = kMultiprocessors;
    gemm_ = must(make_wgmma_gemm(std::move(options), stream_.get()));
  }

  GemmWeights load(std::span<const Tensor, 2> halves, const Table& bias, Epilogue epilogue,
                   Fp8Use fp8) {
    if (epilogue == Epilogue::kSwiGlu) return *must(store_.add_gated(halves[0], halves[1], fp8));
    GemmWeights weights = *must(store_.add(halves, fp8));
    weights.bias = static_cast<uint16_t*>(must(store_.add(std::array{to_tensor(bias)}))->data);
    return weights;
  }

  GemmWeights load(const Table& weights, const Table& bias, Epilogue epilogue, bool is_fp8) {
    const int32_t half = weights.rows / 2;
    const std::array halves = {to_tensor(rows_of(weights, 0, half)),
                               to_tensor(rows_of(weights, half, half))};
    return load(halves, bias, epilogue, is_fp8 ? Fp8Use::kAlways : Fp8Use::kNever);
  }

  // Also checks that the row after the last is left alone.
  Table multiply(const Table& values, const GemmWeights& weights, int32_t outputs,
                 Epilogue epilogue) {
    RowsView in{.count = values.rows, .width = values.width};
    RowsView out{.count = in.count + 1, .width = outputs, .is_float = epilogue == Epilogue::kFloat};
    const DeviceMemory in_memory = must(allocate_device(in.bytes(), "a test"));
    const DeviceMemory out_memory = must(allocate_device(out.bytes(), "a test"));
    in.data = in_memory.get();
    out.data = out_memory.get();
    Table result(out.count, outputs, kNan);
    must(gemm_->reserve(in.count, weights, epilogue == Epilogue::kSwiGlu));
    must(write_rows(in, values.values, stream_.get()));
    must(write_rows(out, result.values, stream_.get()));
    RowsView step = out;
    step.count = in.count;
    must(epilogue == Epilogue::kSwiGlu ? gemm_->gated_linear(in, weights, step)
                                       : gemm_->linear(in, weights, step));
    must(read_rows(out, result.values, stream_.get()));
    EXPECT_TRUE(std::ranges::all_of(result.row(in.count), [](float x) { return std::isnan(x); }));
    return rows_of(result, 0, in.count);
  }

  // Ten tiles, or six of a pair, all ragged at the far edges. The last pair has an idle block.
  void check_every_tiling(const GemmTiling& tile, bool is_fp8) {
    const int32_t stages = tile.tokens <= kMaxDecodeTokens ? 11 : 5;
    const Table in = rig_.random(tile.tokens + 9, (stages * stage_depth(is_fp8)) - 5);
    const Table weights = rig_.random_weights((4 * tile.weight_rows) + 22, in.width);
    const Table bias = rig_.random(1, weights.rows);
    const Expected sums = product(in, is_fp8 ? quantized(weights) : weights, is_fp8);
    for (const Epilogue epilogue : kEpilogues) {
      const GemmWeights loaded = load(weights, bias, epilogue, is_fp8);
      const Expected expected = finished(sums, bias, epilogue);
      for (const auto& [cluster, splits] : {std::pair{1, 1}, {1, 3}, {2, 1}, {2, 2}}) {
        const GemmTiling tiling{tile.weight_rows, tile.tokens, cluster, splits};
        if (!is_known_tiling(tiling)) continue;
        gemm_->force(tiling);
        EXPECT_EQ(mismatches(multiply(in, loaded, expected.width, epilogue), expected), "")
            << label(tiling, epilogue);
      }
    }
  }

  // Random bytes that are not NaN, and a different scale for each block.
  Tensor stored_fp8(int32_t rows, int32_t columns, int32_t block_rows, int32_t block_columns) {
    const auto bytes = std::make_shared<std::vector<std::byte>>(size_t{1} * rows * columns);
    for (std::byte& byte : *bytes) {
      byte = static_cast<std::byte>(rig_.random_below(0x7f) | (rig_.random_below(2) << 7));
    }
    TensorScales scales{block_rows, block_columns, divide_up(columns, block_columns), {}};
    scales.values.resize(size_t{1} * divide_up(rows, block_rows) * scales.blocks_across);
    for (float& scale : scales.values)
      scale = static_cast<float>(1 + rig_.random_below(99)) * 1e-5F;
    return {.type = DataType::kFp8,
            .rows = rows,
            .columns = columns,
            .data = {bytes, bytes->data()},
            .scales = std::make_shared<TensorScales>(std::move(scales))};
  }

  void check_stored(const std::array<Tensor, 2>& halves, Fp8Use fp8, bool stays_fp8) {
    Table weights(2 * halves[0].rows, halves[0].columns);
    const std::span all(weights.values);
    halves[0].read(0, all.first(all.size() / 2));
    halves[1].read(0, all.last(all.size() / 2));
    const Table in = rig_.random(20, weights.width);
    const Table bias = rig_.random(1, weights.rows);
    const Expected sums = product(in, stays_fp8 ? weights : round_to_bf16(weights), stays_fp8);
    for (const Epilogue epilogue : {Epilogue::kFloat, Epilogue::kSwiGlu}) {
      const GemmWeights loaded = load(halves, bias, epilogue, fp8);
      ASSERT_EQ(loaded.is_fp8(), stays_fp8);
      const Expected expected = finished(sums, bias, epilogue);
      for (const GemmTiling& tiling : {GemmTiling{64, 16, 1, 2}, GemmTiling{128, 256, 2, 1}}) {
        gemm_->force(tiling);
        EXPECT_EQ(mismatches(multiply(in, loaded, expected.width, epilogue), expected), "")
            << label(tiling, epilogue);
      }
    }
  }

  // Whether a row gives the same bits alone and at the end of batches of each kernel's size.
  bool is_batch_invariant(Epilogue epilogue, bool is_fp8) {
    const Table in = rig_.random(300, 20 * stage_depth(is_fp8));
    const Table weights = rig_.random_weights(70, in.width);
    const GemmWeights loaded = load(weights, rig_.random(1, 70), epilogue, is_fp8);
    const auto last_row = [&](int32_t tokens) {
      const Table out = multiply(rows_of(in, in.rows - tokens, tokens), loaded,
                                 epilogue == Epilogue::kSwiGlu ? 35 : 70, epilogue);
      return rows_of(out, tokens - 1, 1).values;
    };
    gemm_->force(std::nullopt);
    const std::vector<float> alone = last_row(1);
    bool same = true;
    for (const int32_t tokens : {17, 64, 65, 300}) same = same && last_row(tokens) == alone;
    for (const GemmTiling& tiling : gemm_->candidates({3, 70, in.width, is_fp8})) {
      gemm_->force(tiling);
      same = same && last_row(3) == alone;
    }
    return same;
  }

  Rig rig_{cuda_device(), small_config()};  // for its random numbers
  StreamHandle stream_ = must(make_stream());
  WeightStore store_;
  std::unique_ptr<TunableGemm> gemm_;
};

TEST_F(Wgmma, EveryTilingInBf16) {
  for (const GemmTiling& tile : kGemmTiles) check_every_tiling(tile, false);
}

TEST_F(Wgmma, EveryTilingInFp8) {
  for (const GemmTiling& tile : kGemmTiles) check_every_tiling(tile, true);
}

// A part of the test above, small enough for the quick mutation test.
TEST_F(Wgmma, OneTileInFp8) { check_every_tiling({128, 128}, true); }

TEST_F(Wgmma, AWholeBandOfTilesAndAPartOfOne) {
  const Table in = rig_.random((18 * 128) + 7, 70);
  const Table weights = rig_.random_weights(262, in.width);
  const Table bias = rig_.random(1, weights.rows);
  const GemmWeights loaded = load(weights, bias, Epilogue::kBf16, false);
  const Expected expected = finished(product(in, weights, false), bias, Epilogue::kBf16);
  for (const GemmTiling& tiling : {GemmTiling{128, 128, 1, 2}, GemmTiling{128, 256, 2, 1}}) {
    gemm_->force(tiling);
    EXPECT_EQ(mismatches(multiply(in, loaded, weights.rows, Epilogue::kBf16), expected), "");
  }
}

// Through the identity, each output is one quantized input: no sum hides a wrong rounding.
TEST_F(Wgmma, QuantizesEachTokenToNearestOnItsOwnScale) {
  Table in = rig_.random(6, 134);
  for (int32_t i = 0; i < in.width; ++i) {
    in.row(0)[i] = 0;
    in.row(1)[i] *= 0x1p40F;
    in.row(2)[i] *= 0x1p-40F;
    in.row(3)[i] = std::ldexp(in.row(3)[i], -i % 20);     // into the subnormals
    in.row(4)[i] = i == 0 ? 448 : static_cast<float>(i);  // with ties
  }
  Table identity(in.width, in.width);
  for (int32_t i = 0; i < in.width; ++i) identity.row(i)[i] = 1;
  Expected expected = reference::exactly(quantized(in));
  for (Bounded& x : expected.values) x = rounded(x, 8 * reference::kFloatError);
  in.row(5)[3] = kNan;

  const GemmWeights loaded = load(identity, Table(1, in.width), Epilogue::kFloat, true);
  const Table out = multiply(in, loaded, in.width, Epilogue::kFloat);
  EXPECT_EQ(mismatches(rows_of(out, 0, 5), expected), "");
  EXPECT_TRUE(std::ranges::all_of(out.row(5), [](float x) { return std::isnan(x); }));
}

// 46 rows of 96 KiB overflow a staging buffer.
TEST_F(Wgmma, QuantizesAMatrixLargerThanAStagingBuffer) {
  const Table weights = rig_.random_weights(46, 49150);
  Table in(1, weights.width);
  in.values.back() = 1;
  const Table bias(1, weights.rows);
  const GemmWeights loaded = load(weights, bias, Epilogue::kFloat, true);
  EXPECT_EQ(mismatches(multiply(in, loaded, weights.rows, Epilogue::kFloat),
                       finished(product(in, quantized(weights), true), bias, Epilogue::kFloat)),
            "");
}

TEST_F(Wgmma, KeepsACheckpointsScalesForEachTensorRowOrBlock) {
  constexpr int32_t kDepth = 300;
  // Groups of 8 rows can share scales in the first case only.
  for (const int32_t rows : {136, 139}) {
    const Tensor by_block = stored_fp8(rows, kDepth, 128, 128);
    const Tensor by_row = stored_fp8(rows, kDepth, 1, kDepth);
    const Tensor whole = stored_fp8(rows, kDepth, rows, kDepth);
    check_stored({whole, stored_fp8(rows, kDepth, rows, kDepth)}, Fp8Use::kAsStored, true);
    check_stored({by_block, stored_fp8(rows, kDepth, 128, 128)}, Fp8Use::kAlways, true);
    check_stored({by_row, by_block}, Fp8Use::kAsStored, true);
    check_stored({by_block, by_row}, Fp8Use::kNever, false);
    check_stored({whole, to_tensor(rig_.random_weights(rows, kDepth))}, Fp8Use::kAsStored, false);
  }
}

TEST_F(Wgmma, DeterministicRowsHaveTheSameBitsInAnyBatchAndTile) {
  EXPECT_FALSE(is_batch_invariant(Epilogue::kFloat, false));
  restart({.deterministic = true});
  for (const bool is_fp8 : {false, true}) {
    EXPECT_TRUE(is_batch_invariant(Epilogue::kFloat, is_fp8));
    EXPECT_TRUE(is_batch_invariant(Epilogue::kSwiGlu, is_fp8));
  }
}

TEST_F(Wgmma, ATableOverrulesTheCostModelWhereItFits) {
  const GemmShape shape{.tokens = 5, .weight_rows = 200, .depth = 300};
  const GemmTiling measured{128, 128, 2, 3};
  const GemmTiling usual = gemm_->tiling(shape);
  ASSERT_NE(usual, measured);
  const GemmTable table{.entries = {{.first_tokens = 5, .shape = shape, .tiling = measured}}};
  restart({.table = table});
  EXPECT_EQ(gemm_->tiling(shape), measured);
  EXPECT_EQ(gemm_->tiling({.tokens = 4, .weight_rows = 200, .depth = 300}), usual);
  restart({.deterministic = true, .table = table});
  EXPECT_EQ(gemm_->tiling(shape).splits, 1);
  gemm_->force(measured);
  EXPECT_EQ(gemm_->linear({.count = 5, .width = 300}, {.rows = 200, .depth = 300}, {}).message(),
            "the forced tiling does not fit this GEMM");
}

// Bit for bit, whether the norm made the FP8 copy or not, and whatever came between.
TEST_F(Wgmma, AProductSeesTheLatestValuesOfANormsOutput) {
  Rig rig(cuda_device_with({.fp8 = true}), small_config());
  const Matrix matrix = rig.pack(rig.random_weights(70, 4200));
  const Vector gains = must(rig.ops().pack_vector(to_tensor(rig.random(1, 4200))));
  const Buffer tokens = rig.allocate(Rows::kTokens, 4200);
  const Buffer residual = rig.allocate(Rows::kSamples, 4200, Precision::kFull);
  const Buffer normed = rig.allocate(Rows::kSamples, 4200);
  const Buffer out = rig.allocate(Rows::kSamples, 70, Precision::kFull);
  rig.start();
  rig.write(tokens, rig.random(3, 4200));
  rig.write(residual, rig.random(3, 4200));
  const auto norm = [&] { rig.ops().add_norm(nullptr, residual, gains, normed); };
  const auto product_after = [&](const std::function<void()>& before) {
    rig.run(rig.plain_step(3, 3), [&] {
      before();
      rig.ops().linear(normed, matrix, out);
    });
    return rig.read(out, 3).values;
  };
  const std::vector<float> fused = product_after(norm);
  EXPECT_EQ(product_after([] {}), fused);
  const std::vector<float> selected = product_after([&] {
    norm();
    rig.ops().select_samples(tokens, normed);
  });
  EXPECT_NE(selected, fused);
  rig.run(rig.plain_step(3, 3), norm);
  rig.write(normed, rig.read(tokens, 3));
  EXPECT_EQ(product_after([] {}), selected);
}

TEST(CudaOps, RefusesWhatOnlyOurGemmCanDoWithoutIt) {
  const DeviceInfo device = must(query_device());
  const TemporaryFolder folder;
  folder.write("table", to_text({.device = device.name}));
  for (auto [options, setting] :
       {std::pair<CudaOptions, std::string>{{.fp8 = true}, "quantization: fp8"},
        {{.deterministic = true}, "deterministic: true"},
        {{.gemm_table = folder.path() / "table"}, "gemm-table"}}) {
    if (device.capability == 90) {
      EXPECT_TRUE(make_cuda_ops(small_config(), options).ok()) << setting;
      options.gemm = GemmChoice::kCublas;
    }
    const std::string cause = device.capability == 90 ? " does not work with gemm: cublas"
                                                      : " needs a Hopper GPU (sm_90), and ";
    const std::string message = make_cuda_ops(small_config(), options).status().message();
    EXPECT_TRUE(message.starts_with(setting + cause)) << message;
  }
}

TEST_F(Wgmma, RefusesATableFromAnotherGpu) {
  const TemporaryFolder folder;
  folder.write("table", to_text({.device = "Other"}));
  const Status status =
      make_cuda_ops(small_config(), {.gemm_table = folder.path() / "table"}).status();
  EXPECT_NE(status.message().find("was measured on"), std::string::npos) << status.message();
}

}  // namespace
}  // namespace takt::cuda
