// Llama 3's head of 128,256 rows, with offsets beyond 2^31 elements. The emulator backs only the
// pages that are touched, so all but the last test are cheap.

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "kernels/cuda/row_kernels.h"
#include "src/backend/cuda/gemm.h"
#include "src/backend/cuda/inspect.h"
#include "src/backend/cuda/weight_store.h"
#include "tests/backend/cuda/devices.h"
#include "tests/ops/rig.h"
#include "tests/support/must.h"

namespace takt::cuda {
namespace {

using reference::Table;

constexpr int32_t kVocabulary = 128256;
// Wider than Llama-3.1-405B's 16,384, whose head stops just short of 2^31 elements.
constexpr int32_t kHidden = 16896;
constexpr int64_t kLimit = int64_t{1} << 31;
// The first row, the one that straddles 2^31 elements, and the last.
constexpr std::array<TokenId, 3> kTokens = {0, kLimit / kHidden, kVocabulary - 1};
static_assert(kTokens[1] < kTokens[2]);

// The first `width` values of one row.
RowsView row_of(const RowsView& view, int32_t row, int32_t width) {
  return {.data = static_cast<std::byte*>(view.data) + (row * view.row_bytes()),
          .count = 1,
          .width = width,
          .is_float = view.is_float};
}

class LargeHead : public testing::Test {
 protected:
  RowsView allocate(RowsView view) {
    view.data = memory_.emplace_back(must(allocate_device(view.bytes(), "a test"))).get();
    return view;
  }

  Table read_row(const RowsView& view, int32_t row, int32_t width) {
    Table values(1, width);
    must(read_rows(row_of(view, row, width), values.values, stream()));
    return values;
  }

  cudaStream_t stream() const { return stream_.get(); }

  Rig rig_{cuda_device(), small_config()};  // for its random numbers

 private:
  StreamHandle stream_ = must(make_stream());
  std::vector<DeviceMemory> memory_;
};

TEST_F(LargeHead, TheEmbeddingReachesItsLastRow) {
  const RowsView table = allocate({.count = kVocabulary, .width = kHidden});
  const RowsView out = allocate({.count = kTokens.size(), .width = kHidden, .is_float = true});
  const Table rows = rig_.random(out.count, kHidden);
  for (int32_t i = 0; i < rows.rows; ++i) {
    must(write_rows(row_of(table, kTokens.at(i), kHidden), rows.row(i), stream()));
  }
  const DeviceMemory tokens = must(allocate_device(sizeof(kTokens), "a test"));
  must(upload_async(tokens.get(), kTokens.data(), sizeof(kTokens), stream()));
  must(check(gather_rows(table, as<int32_t>(tokens), out, stream()), "the embedding"));
  for (int32_t i = 0; i < rows.rows; ++i) {
    EXPECT_TRUE(std::ranges::equal(read_row(out, i, kHidden).values, rows.row(i))) << i;
  }
}

// It takes 16,744 samples to get there with rows that are packed, so here they lie far apart.
TEST_F(LargeHead, LogitsLandBeyondTwoBillionElements) {
  const DeviceInfo device = must(query_device());
  if (device.capability != kHopperCapability) GTEST_SKIP() << "wgmma needs a Hopper GPU";
  const auto gemm = must(make_wgmma_gemm({.multiprocessors = device.multiprocessors}, stream()));
  WeightStore store;
  must(store.initialise(stream()));
  const Table head = rig_.random_weights(kVocabulary, 8);
  const GemmWeights weights = *must(store.add(std::array{to_tensor(head)}));
  const Table values = rig_.random(3, head.width);
  const RowsView in = allocate({.count = values.rows, .width = values.width});
  must(write_rows(in, values.values, stream()));
  const reference::Expected expected = reference::linear(values, head, reference::kFloatError);

  for (const GemmTiling& tiling : {GemmTiling{64, 16}, GemmTiling{128, 128}}) {
    RowsView out{.count = in.count, .width = kLimit / 2, .is_float = true};
    const DeviceMemory memory = must(allocate_device(out.bytes(), "a test"));
    out.data = memory.get();
    gemm->force(tiling);
    must(gemm->linear(in, weights, out));
    Table logits(out.count, kVocabulary);
    for (int32_t row = 0; row < out.count; ++row) {
      std::ranges::copy(read_row(out, row, kVocabulary).values, logits.row(row).begin());
    }
    EXPECT_EQ(mismatches(logits, expected), "") << tiling.tokens;
  }
}

// Zeros, but for the rows of kTokens. The host backs only those.
Tensor sparse_head(const Table& rows) {
  constexpr size_t kRowBytes = kHidden * sizeof(Bf16);
  constexpr size_t kBytes = kVocabulary * kRowBytes;
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  TAKT_CHECK(pages != MAP_FAILED);
  const std::shared_ptr<std::byte> data(static_cast<std::byte*>(pages),
                                        [](std::byte* start) { munmap(start, kBytes); });
  const Tensor packed = to_tensor(rows);
  for (size_t i = 0; i < kTokens.size(); ++i) {
    std::memcpy(data.get() + (kTokens.at(i) * kRowBytes), packed.data.get() + (i * kRowBytes),
                kRowBytes);
  }
  return {.rows = kVocabulary, .columns = kHidden, .data = data};
}

// The head is tied to the embedding, so each token's largest logit is its own.
TEST_F(LargeHead, LoadsMultipliesAndSamplesInFull) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): one thread
  if (must(query_device()).is_emulated() && std::getenv("TAKT_TEST_SLOW") == nullptr) {
    GTEST_SKIP() << "it takes 4 GiB on the emulator: set TAKT_TEST_SLOW";
  }
  OpsConfig config = small_config();
  config.vocabulary_size = kVocabulary;
  config.max_tokens = config.max_sequences = kTokens.size();
  Rig rig(cuda_device(), config);
  const Table rows = rig.random(kTokens.size(), kHidden);
  const Matrix head = must(rig.ops().pack_table(sparse_head(rows)));
  const Buffer embedded = rig.allocate(Rows::kTokens, kHidden);
  const Buffer selected = rig.allocate(Rows::kSamples, kHidden);
  const Buffer logits = rig.allocate(Rows::kSamples, kVocabulary, Precision::kFull);
  rig.start();
  Step step = rig.plain_step(rows.rows, rows.rows);
  step.tokens.assign(kTokens.begin(), kTokens.end());
  for (Sample& sample : step.samples) sample.sampling.temperature = 0;
  const StepResult result = rig.run(step, [&] {
    rig.ops().embed(head, embedded);
    rig.ops().select_samples(embedded, selected);
    rig.ops().linear(selected, head, logits);
    rig.ops().sample(logits);
  });

  const reference::Expected products = reference::linear(rows, rows, reference::kFloatError);
  reference::Expected expected(rows.rows, kVocabulary);
  for (int32_t row = 0; row < rows.rows; ++row) {
    EXPECT_EQ(result.samples[row].token, kTokens.at(row));
    for (int32_t i = 0; i < rows.rows; ++i) expected.row(row)[kTokens.at(i)] = products.row(row)[i];
  }
  EXPECT_EQ(mismatches(rig.read(logits, rows.rows), expected), "");
}

}  // namespace
}  // namespace takt::cuda
