#include <algorithm>
#include <fstream>

#include "bench/cuda/bench.h"
#include "src/backend/cuda/gemm.h"
#include "src/backend/cuda/inspect.h"
#include "src/backend/cuda/weight_store.h"
#include "takt/model/checkpoint.h"

namespace takt::cuda {
namespace {

constexpr int32_t kLaunches = 32;
constexpr size_t kMaxCandidates = 12;  // the cost model's favourites
// A tiling has to beat the cost model's by more than the noise.
constexpr double kWorthwhile = 0.98;
// Reading a whole output back would take far longer than timing it.
constexpr int32_t kCheckedRows = 300;

// One matrix under any tiling.
class Sweep {
 public:
  Sweep(const Workload& workload, const ProbeMatrix& matrix)
      : workload_(workload), matrix_(matrix) {}

  Status initialise() {
    TAKT_ASSIGN_OR_RETURN(stream_, make_stream());
    TAKT_ASSIGN_OR_RETURN(
        gemm_, make_wgmma_gemm({.multiprocessors = workload_.device.multiprocessors}, stream()));
    TAKT_RETURN_IF_ERROR(store_.initialise(stream()));
    const auto random = dummy_checkpoint();
    const int32_t most = is_head() ? kMaxHeadTokens : workload_.tokens.back();
    TAKT_ASSIGN_OR_RETURN(const Tensor inputs, random->matrix("inputs", most, matrix_.inputs));
    TAKT_ASSIGN_OR_RETURN(const GemmWeights* in, store_.add({&inputs, 1}));
    in_ = in->bf16_rows();
    TAKT_ASSIGN_OR_RETURN(const Tensor weights,
                          random->matrix("weights", matrix_.weight_rows(), matrix_.inputs));
    copies_.resize(is_timed() ? matrix_.cold_copies() : 1);
    for (const GemmWeights*& copy : copies_) {
      TAKT_ASSIGN_OR_RETURN(copy, store_.add({&weights, 1}));
    }
    out_ = {.count = most, .width = matrix_.outputs, .is_float = is_head()};
    TAKT_ASSIGN_OR_RETURN(out_memory_, allocate_device(out_.bytes(), "the product"));
    out_.data = out_memory_.get();
    return synchronise(stream());
  }

  bool is_head() const { return matrix_.kind == ProbeMatrix::Kind::kHead; }

  // The fastest tiling, if it is not the usual one.
  Result<std::optional<GemmTiling>> improve(const GemmShape& shape) {
    in_.count = out_.count = shape.tokens;
    std::vector<GemmTiling> tilings = gemm_->candidates(shape);
    tilings.resize(std::min(tilings.size(), is_timed() ? kMaxCandidates : 3));
    // What the server would use comes first. For decode it is not the first candidate.
    gemm_->force(std::nullopt);
    tilings.insert(tilings.begin(), gemm_->tiling(shape));
    std::optional<GemmTiling> best;
    std::optional<Measurement> usual;
    double to_beat = 0;
    for (const GemmTiling& tiling : tilings) {
      TAKT_ASSIGN_OR_RETURN(const Measurement found, measure(tiling));
      if (!usual) {
        usual = found;
        to_beat = kWorthwhile * found.seconds.value_or(0);
      }
      const double error = disagreement(found, *usual, false);
      print(tiling, found, error);
      if (error > 1) return internal_error("two tilings of " + matrix_.name + " disagree");
      if (found.seconds && *found.seconds < to_beat) {
        best = tiling;
        to_beat = *found.seconds;
      }
    }
    return best;
  }

 private:
  cudaStream_t stream() const { return stream_.get(); }
  bool is_timed() const { return !workload_.device.is_emulated(); }

  // Returns the mean seconds.
  Result<double> multiply(int32_t launches) {
    const auto product =
        matrix_.kind == ProbeMatrix::Kind::kGated ? &Gemm::gated_linear : &Gemm::linear;
    const TimePoint start = Clock::now();
    for (int32_t launch = 0; launch < launches; ++launch) {
      TAKT_RETURN_IF_ERROR((*gemm_.*product)(in_, *copies_[launch % copies_.size()], out_));
    }
    TAKT_RETURN_IF_ERROR(synchronise(stream()));
    return to_seconds(Clock::now() - start) / launches;
  }

  Result<Measurement> measure(const GemmTiling& tiling) {
    gemm_->force(tiling);
    // With NaN, so that a tiling cannot pass on what the last one wrote.
    TAKT_RETURN_IF_ERROR(
        check(cudaMemsetAsync(out_.data, 0xff, out_.bytes(), stream()), "cudaMemsetAsync"));
    TAKT_RETURN_IF_ERROR(multiply(1).status());
    Measurement found{.width = out_.width};
    for (int32_t trial = 0; is_timed() && trial < 3; ++trial) {
      TAKT_ASSIGN_OR_RETURN(const double seconds, multiply(kLaunches));
      found.seconds = std::min(seconds, found.seconds.value_or(seconds));
    }
    RowsView last = out_;  // which hold the tiles that are split
    last.count = std::min(out_.count, kCheckedRows);
    last.data = static_cast<std::byte*>(out_.data) + ((out_.count - last.count) * out_.row_bytes());
    found.values.resize(static_cast<size_t>(last.count) * last.width);
    TAKT_RETURN_IF_ERROR(read_rows(last, found.values, stream()));
    return found;
  }

  void print(const GemmTiling& tiling, const Measurement& found, double error) const {
    Row()
        .text("matrix", matrix_.name)
        .number("tokens", in_.count)
        .number("tile_weight_rows", tiling.weight_rows)
        .number("tile_tokens", tiling.tokens)
        .number("cluster", tiling.cluster)
        .number("splits", tiling.splits)
        .number("disagreement", error)
        .number("seconds", found.seconds)
        .print();
  }

  const Workload& workload_;
  const ProbeMatrix& matrix_;
  StreamHandle stream_;
  std::unique_ptr<TunableGemm> gemm_;
  WeightStore store_;
  std::vector<const GemmWeights*> copies_;
  DeviceMemory out_memory_;
  RowsView in_;
  RowsView out_;
};

}  // namespace

Status sweep_tilings(const Workload& workload, const std::string& table_path) {
  GemmTable table{.device = workload.device.name};
  for (const ProbeMatrix& matrix : probe_matrices(workload.shapes)) {
    Sweep sweep(workload, matrix);
    TAKT_RETURN_IF_ERROR(sweep.initialise());
    int32_t first = 1;
    for (const int32_t tokens : workload.tokens) {
      if (sweep.is_head() && tokens > kMaxHeadTokens) break;
      const GemmShape shape{
          .tokens = tokens, .weight_rows = matrix.weight_rows(), .depth = matrix.inputs};
      TAKT_ASSIGN_OR_RETURN(const std::optional<GemmTiling> better, sweep.improve(shape));
      // A count that needs fewer of its tiles fills the waves differently, so it is not covered.
      if (better) {
        table.entries.push_back({.first_tokens = std::max(first, tokens - better->tokens + 1),
                                 .shape = shape,
                                 .tiling = *better});
      }
      first = tokens + 1;
    }
  }
  std::ofstream file(table_path);
  file << to_text(table) << std::flush;
  return file ? Status() : internal_error("cannot write " + table_path);
}

}  // namespace takt::cuda
