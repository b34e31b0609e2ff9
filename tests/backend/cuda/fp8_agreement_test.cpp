// How far FP8 weights or an FP8 cache move a model's logits from those in bf16, on teacher-forced
// text.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <iostream>

#include "src/backend/cuda/device.h"
#include "takt/backend/cuda/cuda_ops.h"
#include "takt/model/model.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt {
namespace {

constexpr int32_t kBlockSize = 64;

std::vector<float> logits_of(const char* folder, std::span<const TokenId> tokens,
                             const CudaOptions& options) {
  const ModelConfig config = must(read_model_config(folder));
  const auto count = static_cast<int32_t>(tokens.size());
  OpsConfig shapes = ops_config(config);
  shapes.block_size = kBlockSize;
  shapes.max_tokens = shapes.max_sequences = shapes.max_positions = count;
  const auto ops = must(make_cuda_ops(shapes, options));
  const auto model = must(Model::load(config, *must(open_safetensors(folder)), *ops, {}));
  const std::vector<BlockId> table = shuffled_tables(std::array{count}, kBlockSize).front();
  must(ops->allocate_cache(static_cast<int32_t>(table.size())));
  Step step;
  add_segment(step, tokens, 0, table, kBlockSize);
  for (int32_t offset = 0; offset < count; ++offset) add_sample(step, offset);
  return must(model->logits(step));
}

// Rounding both operands to e4m3 moves each product by about 4% of its spread. A model's few
// products in a row may add that up, but a wrong scale or layout makes the logits unrelated.
void check_agreement(const char* folder, const std::string& golden, size_t positions,
                     const CudaOptions& options = {.fp8 = true}) {
  std::vector<TokenId> tokens = read_golden(golden).tokens;
  tokens.resize(positions);
  const std::vector<float> bf16 = logits_of(folder, tokens, {});
  const std::vector<float> fp8 = logits_of(folder, tokens, options);
  const size_t width = bf16.size() / positions;
  size_t same_top = 0;
  double errors = 0;
  double spread = 0;
  for (size_t first = 0; first < bf16.size(); first += width) {
    const auto wanted = std::span(bf16).subspan(first, width);
    const auto found = std::span(fp8).subspan(first, width);
    const auto top = [](auto row) { return std::ranges::max_element(row) - row.begin(); };
    same_top += top(wanted) == top(found) ? 1 : 0;
    double mean = 0;
    for (const float logit : wanted) mean += logit / static_cast<double>(width);
    for (size_t i = 0; i < width; ++i) {
      errors += std::pow(found[i] - wanted[i], 2) / static_cast<double>(bf16.size());
      spread += std::pow(wanted[i] - mean, 2) / static_cast<double>(bf16.size());
    }
  }
  std::cout << golden << ": the same top token at " << same_top << " of " << positions
            << " positions; RMS logit error " << std::sqrt(errors) << ", of logits that spread by "
            << std::sqrt(spread) << "\n";
  EXPECT_GT(errors, 0);
  EXPECT_LT(std::sqrt(errors / spread), 0.25);
  EXPECT_GE(3 * same_top, 2 * positions);
}

class Fp8Agreement : public testing::Test {
  void SetUp() override {
    if (must(cuda::query_device()).capability != 90) GTEST_SKIP() << "FP8 needs a Hopper GPU";
  }
};

TEST_F(Fp8Agreement, Tiny) { check_agreement(kTinyLlama, "tiny", 500); }

TEST_F(Fp8Agreement, TinyCache) { check_agreement(kTinyLlama, "tiny", 500, {.fp8_cache = true}); }

// Slow on the emulator, so it runs on demand: --gtest_also_run_disabled_tests.
TEST_F(Fp8Agreement, DISABLED_Real) {
  const char* folder = std::getenv("TAKT_TEST_MODEL");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || *folder == '\0') GTEST_SKIP() << "TAKT_TEST_MODEL is not set";
  check_agreement(folder, "real", 128);
}

TEST_F(Fp8Agreement, DISABLED_RealCache) {
  const char* folder = std::getenv("TAKT_TEST_MODEL");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || *folder == '\0') GTEST_SKIP() << "TAKT_TEST_MODEL is not set";
  check_agreement(folder, "real", 128, {.fp8_cache = true});
}

}  // namespace
}  // namespace takt
