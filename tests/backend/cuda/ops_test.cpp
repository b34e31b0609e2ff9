// The shared suites, and the CUDA back end's set-up, pipelining and faults.

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <iostream>

#include "kernels/cuda/gemm.h"
#include "src/backend/cuda/device.h"
#include "takt/model/model.h"
#include "tests/backend/cuda/devices.h"
#include "tests/ops/rig.h"
#include "tests/ops/suite.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"
#include "tests/support/temporary_folder.h"

namespace takt {

const auto kDevices = testing::Values(cuda_device(), cuda_device(GemmChoice::kCublas, "cublas"));
INSTANTIATE_TEST_SUITE_P(Cuda, OpSuite, kDevices, device_name);
INSTANTIATE_TEST_SUITE_P(Cuda, LogitSuite, kDevices, device_name);

namespace {

using reference::Table;

bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

TEST(CudaOps, TakesOurGemmOnHopperAndCublasElsewhere) {
  const bool is_hopper = must(cuda::query_device()).capability == 90;
  const auto describe = [](GemmChoice gemm) {
    const auto ops = make_cuda_ops(small_config(), {.gemm = gemm});
    return ops.ok() ? (*ops)->description() : ops.status().message();
  };
  EXPECT_PRED2(contains, describe(GemmChoice::kAuto), must(find_cuda_device()));
  EXPECT_PRED2(contains, describe(GemmChoice::kAuto), is_hopper ? "wgmma" : "cuBLAS");
  EXPECT_PRED2(contains, describe(GemmChoice::kCublas), "cuBLAS");
  EXPECT_PRED2(contains, describe(GemmChoice::kTakt), is_hopper ? "wgmma" : "needs a Hopper GPU");
}

TEST(CudaOps, TheDefaultCacheShrinksByWhatIsAllocated) {
  const auto ops = must(make_cuda_ops(small_config(), {.memory_utilization = 0.5}));
  const int64_t before = must(ops->default_cache_bytes());
  const int64_t half = must(cuda::query_memory()).total_bytes / 2;
  EXPECT_LT(before, half);
  EXPECT_GT(before, half - (128 << 20));
  must(ops->allocate(Rows::kTokens, 1 << 14, Precision::kFull));
  EXPECT_GE(before - must(ops->default_cache_bytes()), int64_t{small_config().max_tokens} << 16);
}

TEST(CudaOps, ACacheThatDoesNotFitIsRefusedAndASmallerOneWorks) {
  Rig rig(cuda_device(), small_config());
  EXPECT_PRED2(contains, rig.ops().allocate_cache(1 << 30).message(), "more than the 2^31 - 1");
  const Status status = rig.ops().allocate_cache(1 << 26);
  EXPECT_EQ(status.code(), StatusCode::kResourceExhausted);
  EXPECT_PRED2(contains, status.message(), "out of GPU memory for the KV cache");
  rig.start();
  EXPECT_NO_THROW(rig.run(rig.plain_step(3), [] {}));
}

TEST(CudaOps, WeightsThatCannotBeJoinedAreRefused) {
  Rig rig(cuda_device(), small_config());
  const std::array parts = {to_tensor(Table(8, 16)), to_tensor(Table(8, 24))};
  const std::string message = "weights of 8 x 16 and 8 x 24 cannot form one matrix";
  EXPECT_EQ(rig.ops().pack(parts).status().message(), message);
  EXPECT_EQ(rig.ops().pack_gated(parts[0], parts[1]).status().message(), message);
}

// 131 rows of 96 KiB fill each of the two staging buffers twice.
TEST(CudaOps, LoadsAMatrixLargerThanItsStagingBuffers) {
  Rig rig(cuda_device(), small_config());
  const Table table = rig.random(rig.config().vocabulary_size, 49150);
  const Matrix matrix = rig.pack(table);
  const Buffer rows = rig.allocate(Rows::kTokens, table.width, Precision::kFull);
  rig.start();
  Step step = rig.plain_step(7);
  step.tokens = {0, 41, 42, 83, 84, 126, 130};
  rig.run(step, [&] { rig.ops().embed(matrix, rows); });
  const Table found = rig.read(rows, 7);
  for (int32_t i = 0; i < found.rows; ++i) {
    EXPECT_TRUE(std::ranges::equal(found.row(i), table.row(step.tokens[i]))) << step.tokens[i];
  }
}

// Two sequences draw with penalties. With `overlap`, each step is launched before the one ahead of
// it is collected, so its tokens are pending, and the sequences swap places every step.
std::vector<TokenLogprob> generate(bool overlap) {
  const ModelConfig config = must(read_model_config(kTinyLlama));
  OpsConfig shapes = ops_config(config);
  shapes.block_size = 16;
  shapes.max_tokens = shapes.max_positions = 64;
  shapes.max_sequences = 2;
  const auto ops = must(make_cuda_ops(shapes, {}));
  const auto model = must(Model::load(config, *must(open_safetensors(kTinyLlama)), *ops, {}));
  must(ops->allocate_cache(8));
  const auto tables = shuffled_tables(std::array{64, 64}, shapes.block_size);

  std::array<std::vector<TokenId>, 2> next = {std::vector<TokenId>(13, 7), {1, 2, 3}};
  std::array<int32_t, 2> positions{};
  std::vector<TokenLogprob> drawn;
  StepResult result;
  const auto collect = [&] {
    must(model->collect(result));
    for (const SampleResult& s : result.samples) drawn.push_back({s.token, s.logprob});
  };
  for (int32_t turn = 0; turn < 8; ++turn) {
    Step step;
    for (const int32_t i : {turn % 2, 1 - (turn % 2)}) {
      const auto count = static_cast<int32_t>(next[i].size());
      add_segment(step, next[i], positions[i], tables[i], shapes.block_size);
      positions[i] += count;
      Sample& sample = add_sample(step, count - 1);
      sample.prompt_length = 3;
      sample.sampling = {.seed = 5U + i, .frequency_penalty = 2, .logprobs = 0};
    }
    model->launch(step);
    if (!overlap || turn > 0) collect();
    for (const int32_t index : {0, 1}) {
      next[(turn + index) % 2] = {overlap ? pending_token(index) : result.samples[index].token};
    }
  }
  if (overlap) collect();
  return drawn;
}

TEST(CudaOps, TwoStepsInFlightDrawWhatOneAtATimeDoes) {
  const std::vector<TokenLogprob> alone = generate(false);
  ASSERT_EQ(alone.size(), 16U);
  EXPECT_EQ(generate(true), alone);
}

[[noreturn]] void exit_with_the_fault_of_a_wild_pointer() {
  Rig rig(cuda_device(), small_config());
  const Buffer out = rig.allocate(Rows::kTokens, 64, Precision::kFull);
  rig.start();
  const cuda::GemmWeights missing{.rows = rig.config().vocabulary_size, .depth = out.width};
  const Matrix nowhere{.data = &missing, .outputs = missing.rows, .inputs = missing.depth};
  rig.ops().launch(rig.plain_step(2), [&] { rig.ops().embed(nowhere, out); });
  rig.ops().launch(rig.plain_step(2), [] {});
  StepResult result;
  const Status first = rig.ops().collect(result);
  const Status second = rig.ops().collect(result);
  std::cerr << "collected: " << first.message() << "\n";
  std::_Exit(first.code() == StatusCode::kInternal && !second.ok() ? 0 : 1);
}

// A fault kills the CUDA context, so it happens in a new process.
TEST(CudaOpsDeathTest, AKernelFaultIsReportedByCollect) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_the_fault_of_a_wild_pointer(), testing::ExitedWithCode(0),
              "collected: .*cudaErrorIllegalAddress");
}

[[noreturn]] void exit_with_the_refusal_of_cublas(const TemporaryFolder& folder) {
  std::filesystem::remove_all(folder.path());  // this process's own copy, which exiting would leak
  std::cerr << make_cuda_ops(small_config(), {.gemm = GemmChoice::kCublas}).status().message();
  std::_Exit(0);
}

// The library path is read when a process starts. An empty file first on it hides the real cuBLAS.
TEST(CudaOpsDeathTest, SaysWhenCublasCannotBeLoaded) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const TemporaryFolder folder;
  folder.write("libcublas.so." + std::to_string(CUDART_VERSION / 1000), "");
  const char* inherited = std::getenv("LD_LIBRARY_PATH");
  const std::string path = inherited != nullptr ? inherited : "";
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment
  setenv("LD_LIBRARY_PATH", (folder.path().string() + ":" + path).c_str(), 1);
  EXPECT_EXIT(exit_with_the_refusal_of_cublas(folder), testing::ExitedWithCode(0),
              "cannot load cuBLAS .*libcublas.*: install it");
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
  // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace
}  // namespace takt
