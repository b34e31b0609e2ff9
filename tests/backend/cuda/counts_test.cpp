// What the kernels ask of the GPU for one layer of Llama-3.1-8B and its head, counted by the
// emulator. Each test prints its report, and fails on a bound. None of this is a timing.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <numeric>

#include "kernels/cuda/gemm_plan.h"
#include "src/backend/cuda/device.h"
#include "src/backend/cuda/gemm_table.h"
#include "src/backend/cuda/probe.h"
#include "takt/model/model.h"
#include "tests/emulator/counters.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"
#include "tests/support/temporary_folder.h"

namespace takt::cuda {
namespace {

using emulator::LaunchCounts;

constexpr int32_t kMultiprocessors = 132;
constexpr int32_t kBlockSize = 64;
constexpr int32_t kCacheBlocks = 512;

// The bounds. The first two hold in decode.
constexpr double kMaxRequested = 1.05;
constexpr double kMinGemmShare = 0.9;
constexpr int32_t kMaxDecodeLaunches = 9;
constexpr int32_t kMaxMixedLaunches = 10;
constexpr int32_t kFp8Launches = 2;

// No count depends on a weight's value, and the host does not back pages that are only read.
class Zeros : public Checkpoint {
 public:
  explicit Zeros(bool is_fp8) : is_fp8_(is_fp8) {}

  bool stores(const std::string& /*name*/) const override { return false; }
  Status check_all_used() const override { return {}; }
  Result<Tensor> vector(const std::string& name, int32_t size) override {
    return matrix(name, 1, size);
  }

  Result<Tensor> matrix(const std::string& name, int32_t rows, int32_t columns) override {
    void* zeros = std::calloc(size_t{1} * rows * columns, sizeof(Bf16));
    TAKT_CHECK(zeros != nullptr);
    Tensor tensor{.rows = rows, .columns = columns};
    tensor.data.reset(static_cast<std::byte*>(zeros), std::free);
    if (is_fp8_ && name.ends_with("_proj.weight")) {  // scaled by row, as `quantization` does
      tensor.type = DataType::kFp8;
      tensor.scales =
          std::make_shared<TensorScales>(TensorScales{1, columns, 1, std::vector<float>(rows, 1)});
    }
    return tensor;
  }

 private:
  bool is_fp8_;
};

struct Batch {
  int32_t decodes = 0;
  int32_t context = 0;  // of each decode
  int32_t prompt = 0;
};

// One launch.
struct Line {
  std::string kernel;
  std::string matrix;
  uint64_t size = 0;  // of the weights and their scales, or of the keys and values
  uint64_t requested = 0;
  uint64_t partial_bytes = 0;
  uint64_t other_bytes = 0;
  uint64_t loop_accesses = 0;  // to shared memory, by threads
  uint64_t loop_conflicts = 0;
  uint64_t other_conflicts = 0;
  uint64_t extra_sectors = 0;
  int64_t busy_blocks = 0;

  double ratio() const { return static_cast<double>(requested) / static_cast<double>(size); }
  double share() const {
    return std::min(1.0, static_cast<double>(busy_blocks) / kMultiprocessors);
  }
};

// From "void takt::cuda::attention_kernel<128>(...)" to "attention".
std::string short_name(const std::string& kernel) {
  const std::string head = kernel.substr(0, kernel.find("_kernel"));
  return head.substr(head.rfind(':') + 1);
}

// `operands` has the sizes of the allocations that hold the weights, or the cache. Of the others,
// one that a GEMM or attention both writes and reads holds partial sums.
void add_traffic(const LaunchCounts& launch, const std::vector<uint64_t>& operands, Line& line) {
  for (const emulator::Traffic& traffic : launch.traffic) {
    const uint64_t bytes = traffic.read_bytes + traffic.written_bytes;
    if (std::ranges::count(operands, traffic.allocation_bytes) > 0) {
      line.requested += bytes;
    } else if (!operands.empty() && traffic.read_bytes > 0 && traffic.written_bytes > 0) {
      line.partial_bytes += bytes;
    } else {
      line.other_bytes += bytes;
    }
  }
  line.busy_blocks = std::ranges::count_if(launch.blocks, [&](const emulator::BlockCounts& block) {
    return (operands.empty() ? block.written_bytes : block.matrix_instructions) > 0;
  });
}

void add_accesses(const LaunchCounts& launch, Line& line) {
  for (const emulator::AccessCounts& access : launch.accesses) {
    const uint64_t extra = access.transactions - access.least_transactions;
    if (!access.is_shared) {
      line.extra_sectors += extra;
    } else if (access.in_main_loop) {
      line.loop_accesses += access.executions;
      line.loop_conflicts += extra;
    } else {
      line.other_conflicts += extra;
    }
  }
}

struct Report {
  bool is_decode = false;
  bool is_fp8 = false;
  std::vector<Line> lines;

  // A layer lies between the embedding and the last norm, after which the samples are gathered.
  int64_t layer_launches() const {
    const auto embedding = std::ranges::find(lines, "gather_rows", &Line::kernel);
    TAKT_CHECK(embedding != lines.end());
    const auto samples =
        std::ranges::find(embedding + 1, lines.end(), "gather_rows", &Line::kernel);
    return samples - embedding - 2;
  }

  std::string broken_bounds() const {
    std::string broken;
    for (const Line& line : lines) {
      const auto require = [&](bool holds, const char* bound) {
        if (!holds) broken += line.kernel + " " + line.matrix + ": " + bound + "\n";
      };
      require(line.loop_conflicts == 0, "bank conflicts");
      require(line.kernel != "attention" || line.loop_accesses > 0, "no main loop was found");
      require(line.requested >= line.size, "bytes went uncounted");
      if (!is_decode || line.size == 0) continue;
      require(line.ratio() <= kMaxRequested, "bytes requested");
      require(line.matrix.empty() || line.share() >= kMinGemmShare, "SM use");
    }
    const int32_t most =
        (is_decode ? kMaxDecodeLaunches : kMaxMixedLaunches) + (is_fp8 ? kFp8Launches : 0);
    return layer_launches() > most ? broken + "launches\n" : broken;
  }

  void print() const {
    constexpr double kKib = 1024;
    std::cout << "| Kernel | Weights or KV, KiB | Requested / size | Partial sums, KiB "
                 "| Activations, KiB | Conflicts in main loop | Other conflicts | Extra sectors "
                 "| SMs with work |\n|---|---|---|---|---|---|---|---|---|\n"
              << std::fixed;
    for (const Line& line : lines) {
      std::cout << "| " << line.kernel << (line.matrix.empty() ? "" : ", ") << line.matrix << " | "
                << line.size / 1024 << " | " << std::setprecision(3);
      if (line.size > 0) std::cout << line.ratio();
      std::cout << " | " << std::setprecision(0) << static_cast<double>(line.partial_bytes) / kKib
                << " | " << static_cast<double>(line.other_bytes) / kKib << " | "
                << line.loop_conflicts << " | " << line.other_conflicts << " | "
                << line.extra_sectors << " | " << 100 * line.share() << "% |\n";
    }
    std::cout << "Launches in the layer: " << layer_launches() << "\n\n";
  }
};

// The server's own forward pass and graphs, with one layer.
class Llama8B {
 public:
  // The head stays in bf16, so with FP8 weights a small one stands in and is not reported.
  Llama8B(bool is_fp8, const CudaOptions& options) : is_fp8_(is_fp8), options_(options) {
    TAKT_CHECK(must(query_device()).multiprocessors == kMultiprocessors);
    config_.vocabulary_size = is_fp8 ? 64 : 128256;
    OpsConfig sizes = ops_config(config_);
    sizes.block_size = kBlockSize;
    sizes.max_tokens = 1024;
    sizes.max_sequences = 64;
    sizes.max_positions = 8192;
    ops_ = must(make_cuda_ops(sizes, options));
    Zeros zeros(is_fp8);
    model_ = must(Model::load(config_, zeros, *ops_, {}));
    must(ops_->allocate_cache(kCacheBlocks));
    must(model_->record_pass());
  }

  Report count(const Batch& batch) {
    emulator::start_counting({}, emulator::Results::kSkipped);
    model_->launch(step_of(batch));
    StepResult result;
    must(model_->collect(result));

    Report report{.is_decode = batch.prompt == 0, .is_fp8 = is_fp8_};
    const std::vector<ProbeMatrix> matrices = probe_matrices(probe_shapes(config_, kBlockSize));
    size_t products = 0;
    for (const LaunchCounts& launch : emulator::stop_counting()) {
      Line line{.kernel = short_name(launch.kernel)};
      std::vector<uint64_t> operands;
      if (line.kernel.ends_with("gemm")) operands = weigh(matrices.at(products++), line);
      if (line.kernel.ends_with("attention")) operands = weigh_cache(batch, line);
      add_traffic(launch, operands, line);
      add_accesses(launch, line);
      if (!is_fp8_ || line.matrix != "head") report.lines.push_back(line);
    }
    EXPECT_EQ(products, matrices.size());
    return report;
  }

  void check(const Batch& batch) {
    const Report report = count(batch);
    std::cout << "Emulated counts, not timings. " << (is_fp8_ ? "FP8" : "bf16") << " weights, "
              << (options_.fp8_cache ? "FP8" : "bf16") << " cache. Decodes: " << batch.decodes
              << " over " << batch.context << " tokens. Prefill: " << batch.prompt << " tokens.\n";
    report.print();
    EXPECT_EQ(report.broken_bounds(), "");
  }

 private:
  static Step step_of(const Batch& batch) {
    std::vector<int32_t> lengths(batch.decodes, batch.context);
    if (batch.prompt > 0) lengths.push_back(batch.prompt);
    const auto tables = shuffled_tables(lengths, kBlockSize);
    Step step;
    for (int32_t i = 0; i < std::ssize(lengths); ++i) {
      const int32_t tokens = i < batch.decodes ? 1 : batch.prompt;
      add_segment(step, std::vector<TokenId>(tokens), lengths[i] - tokens, tables[i], kBlockSize);
      add_sample(step, tokens - 1).sampling.temperature = 0;
    }
    return step;
  }

  // These two set the line's size, and return the sizes of the allocations that it lies in.
  std::vector<uint64_t> weigh(const ProbeMatrix& matrix, Line& line) const {
    const uint64_t rows = matrix.weight_rows();
    const uint64_t weights = rows * matrix.inputs;
    std::vector<uint64_t> sizes = {weights * sizeof(Bf16)};
    if (is_fp8_) sizes = {weights, rows * sizeof(float)};
    line.matrix = matrix.name;
    line.size = std::reduce(sizes.begin(), sizes.end());
    return sizes;
  }

  std::vector<uint64_t> weigh_cache(const Batch& batch, Line& line) const {
    const uint64_t tokens =
        line.kernel == "prefill_attention" ? batch.prompt : batch.decodes * batch.context;
    line.size = tokens * 2 * config_.kv_heads * config_.head_size * (options_.fp8_cache ? 1 : 2);
    return {static_cast<uint64_t>(kCacheBlocks * ops_->cache_bytes_per_block())};
  }

  bool is_fp8_;
  CudaOptions options_;
  // The embedding is the same size as the head, and sharing them halves the loading.
  ModelConfig config_{.hidden_size = 4096,
                      .intermediate_size = 14336,
                      .layers = 1,
                      .heads = 32,
                      .kv_heads = 8,
                      .head_size = 128,
                      .norm_epsilon = 1e-5F,
                      .tied_embeddings = true,
                      .rope_frequencies = std::vector<float>(64)};
  std::unique_ptr<Ops> ops_;
  std::unique_ptr<Model> model_;
};

// No context ends with its page.
constexpr Batch kOneStream{.decodes = 1, .context = 4000};
constexpr Batch kManyStreams{.decodes = 64, .context = 270};
constexpr Batch kMixed{.decodes = 2, .context = 1000, .prompt = 510};

TEST(Counts, Bf16) {
  Llama8B model(false, {});
  for (const Batch& batch : {kOneStream, kManyStreams, kMixed}) model.check(batch);
}

TEST(Counts, Fp8) {
  Llama8B(true, {}).check(kMixed);
  Llama8B model(true, {.fp8_cache = true});
  for (const Batch& batch : {kOneStream, kManyStreams}) model.check(batch);
}

// Tiles of 16 tokens read the weights twice for 17, and unsplit ones are too few.
TEST(Counts, APoorTilingBreaksTheBounds) {
  const GemmTable table{
      .device = must(query_device()).name,
      .entries = {{.first_tokens = 1, .shape = {64, 6144, 4096, true}, .tiling = {64, 16}},
                  {.first_tokens = 1, .shape = {64, 4096, 4096, true}, .tiling = {64, 64}}}};
  const TemporaryFolder folder;
  folder.write("table", to_text(table));
  Llama8B model(true, {.gemm_table = folder.path() / "table"});
  EXPECT_EQ(model.count({.decodes = 17, .context = 1}).broken_bounds(),
            "decode_gemm qkv: bytes requested\ndecode_gemm attention_out: SM use\n");
}

}  // namespace
}  // namespace takt::cuda
