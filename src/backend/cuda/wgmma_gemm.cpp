#include <algorithm>
#include <array>
#include <utility>

#include "src/backend/cuda/device.h"
#include "src/backend/cuda/fp8_inputs.h"
#include "src/backend/cuda/gemm.h"
#include "src/backend/cuda/tensor_map.h"

namespace takt::cuda {
namespace {

// A matrix of bf16 or FP8, as TMA sees it.
struct Operand {
  void* data;
  int32_t rows;
  int32_t width;
  bool is_fp8;

  int64_t row_bytes() const {
    return is_fp8 ? Fp8Rows{.width = width}.row_bytes() : RowsView{.width = width}.row_bytes();
  }
};

Operand operand_of(const RowsView& view) {
  return {.data = view.data, .rows = view.count, .width = view.width, .is_fp8 = false};
}

class WgmmaGemm final : public TunableGemm {
 public:
  WgmmaGemm(WgmmaOptions options, cudaStream_t stream)
      : limits_{.multiprocessors = options.multiprocessors,
                .max_splits = options.deterministic ? 1 : kMaxSplits},
        table_(std::move(options.table)),
        stream_(stream),
        fp8_inputs_(stream) {}

  Status initialise() {
    TAKT_ASSIGN_OR_RETURN(encode_, find_encoder());
    TAKT_RETURN_IF_ERROR(check(prepare_gemm(limits_.pairs), "loading the GEMM kernels"));
    limits_.pairs = std::min(limits_.pairs, limits_.multiprocessors / 2);
    const int64_t partials = int64_t{kPartialsPerMultiprocessor} * limits_.multiprocessors;
    const int64_t counters = int64_t{kCountersPerMultiprocessor} * limits_.multiprocessors;
    TAKT_ASSIGN_OR_RETURN(partials_, allocate_device(partials * 4, "partial sums"));
    TAKT_ASSIGN_OR_RETURN(counters_, allocate_zeroed(counters * 4, "counters", stream_));
    return {};
  }

  std::string_view name() const override { return "wgmma"; }
  bool takes_fp8() const override { return true; }

  Status reserve(int32_t max_rows, const GemmWeights& weights, bool /*is_gated*/) override {
    return weights.is_fp8() ? fp8_inputs_.reserve(max_rows, weights.depth) : Status();
  }

  Status linear(const RowsView& in, const GemmWeights& weights, const RowsView& out) override {
    return multiply(in, weights, out, out.is_float ? Epilogue::kFloat : Epilogue::kBf16);
  }

  Status gated_linear(const RowsView& in, const GemmWeights& weights,
                      const RowsView& out) override {
    return multiply(in, weights, out, Epilogue::kSwiGlu);
  }

  Status add_norm(const AddNormArguments& arguments) override {
    return fp8_inputs_.add_norm(arguments);
  }

  void forget_norm() override { fp8_inputs_.forget_norm(); }

  std::vector<GemmTiling> candidates(const GemmShape& shape) const override {
    return gemm_candidates(shape, limits_);
  }

  GemmTiling tiling(const GemmShape& shape) const override {
    return forced_.value_or(usual_plan(shape).tiling);
  }

  void force(std::optional<GemmTiling> tiling) override { forced_ = tiling; }

 private:
  // An entry of the table covers many token counts, and may not fit the limits at all of them.
  GemmPlan usual_plan(const GemmShape& shape) const {
    const std::optional<GemmTiling> measured = table_.find(shape);
    const auto plan = measured ? plan_gemm(shape, *measured, limits_) : std::nullopt;
    return plan ? *plan : plan_gemm(shape, limits_);
  }

  // Maps are made for each launch, which is host arithmetic only, so that they end at the step's
  // last row: TMA then neither reads stale rows nor writes past the step.
  Status describe(CUtensorMap& map, const Operand& operand, int32_t box_rows,
                  int32_t box_row_bytes = kStageRowBytes) const {
    const std::array<cuuint64_t, 2> size = {static_cast<cuuint64_t>(operand.width),
                                            static_cast<cuuint64_t>(operand.rows)};
    const auto row_bytes = static_cast<cuuint64_t>(operand.row_bytes());
    const std::array<cuuint32_t, 2> box = {
        static_cast<cuuint32_t>(box_row_bytes / (operand.is_fp8 ? 1 : 2)),
        static_cast<cuuint32_t>(box_rows)};
    const std::array<cuuint32_t, 2> steps = {1, 1};
    const CUresult result = encode_(
        &map, operand.is_fp8 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2,
        operand.data, size.data(), &row_bytes, box.data(), steps.data(),
        CU_TENSOR_MAP_INTERLEAVE_NONE,
        box_row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result == CUDA_SUCCESS) return {};
    return internal_error("cuTensorMapEncodeTiled failed with error " + std::to_string(result) +
                          " for a matrix of " + std::to_string(operand.rows) + " x " +
                          std::to_string(operand.width));
  }

  Status describe_operands(GemmArguments& arguments, const RowsView& in,
                           const GemmWeights& weights) {
    Operand tokens = operand_of(in);
    if (weights.is_fp8()) {
      TAKT_ASSIGN_OR_RETURN(const Fp8Rows quantized, fp8_inputs_.quantize(in));
      tokens.data = quantized.data;
      tokens.is_fp8 = true;
      arguments.token_scales = quantized.scales;
    }
    forget_norm();  // `out` may be the norm's output
    const GemmTiling& tile = arguments.plan.tiling;
    TAKT_RETURN_IF_ERROR(describe(arguments.in_map, tokens, tile.tokens / tile.cluster));
    const Operand matrix{.data = weights.data,
                         .rows = weights.rows,
                         .width = weights.depth,
                         .is_fp8 = weights.is_fp8()};
    TAKT_RETURN_IF_ERROR(describe(arguments.weights_map, matrix, tile.weight_rows));
    if (!stores_by_tma(tile.tokens, arguments.epilogue)) return {};
    return describe(arguments.out_map, operand_of(arguments.out), kStoreTokens,
                    store_row_bytes(arguments.epilogue));
  }

  Status multiply(const RowsView& in, const GemmWeights& weights, const RowsView& out,
                  Epilogue epilogue) {
    const GemmShape shape{.tokens = in.count,
                          .weight_rows = weights.rows,
                          .depth = weights.depth,
                          .is_fp8 = weights.is_fp8()};
    const std::optional<GemmPlan> plan =
        forced_ ? plan_gemm(shape, *forced_, limits_) : usual_plan(shape);
    if (!plan) return invalid_argument("the forced tiling does not fit this GEMM");
    GemmArguments arguments{.out = out,
                            .shape = shape,
                            .plan = *plan,
                            .epilogue = epilogue,
                            .bias = weights.bias,
                            .weight_scales = weights.scales,
                            .partials = as<float>(partials_),
                            .counters = as<uint32_t>(counters_)};
    TAKT_RETURN_IF_ERROR(describe_operands(arguments, in, weights));
    return check(gemm(arguments, stream_), "the GEMM kernel");
  }

  GemmLimits limits_;
  GemmTable table_;
  std::optional<GemmTiling> forced_;
  cudaStream_t stream_;
  EncodeFunction encode_ = nullptr;
  Fp8Inputs fp8_inputs_;
  DeviceMemory partials_;
  DeviceMemory counters_;
};

}  // namespace

Result<std::unique_ptr<TunableGemm>> make_wgmma_gemm(WgmmaOptions options, cudaStream_t stream) {
  auto gemm = std::make_unique<WgmmaGemm>(std::move(options), stream);
  TAKT_RETURN_IF_ERROR(gemm->initialise());
  return gemm;
}

}  // namespace takt::cuda
