#include <cudaTypedefs.h>

#include <array>

#include "kernels/cuda/gemm.h"
#include "src/backend/cuda/device.h"
#include "src/backend/cuda/gemm.h"

namespace takt::cuda {
namespace {

using EncodeFunction = PFN_cuTensorMapEncodeTiled_v12000;

// Linking the driver would stop the program from loading on a machine without one.
Result<EncodeFunction> find_encoder() {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
  TAKT_RETURN_IF_ERROR(check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function,
                                                              12000, cudaEnableDefault, &found),
                             "cudaGetDriverEntryPointByVersion"));
  if (found != cudaDriverEntryPointSuccess) {
    return unavailable("the NVIDIA driver has no cuTensorMapEncodeTiled");
  }
  return reinterpret_cast<EncodeFunction>(function);
}

class WgmmaGemm final : public Gemm {
 public:
  WgmmaGemm(int32_t multiprocessors, cudaStream_t stream)
      : multiprocessors_(multiprocessors), stream_(stream) {}

  Status initialise() {
    TAKT_ASSIGN_OR_RETURN(encode_, find_encoder());
    TAKT_RETURN_IF_ERROR(check(prepare_tiled_gemm(), "loading the tiled GEMM"));
    TAKT_RETURN_IF_ERROR(check(prepare_decode_gemm(), "loading the decode GEMM"));
    const int64_t partials = int64_t{kPartialsPerMultiprocessor} * multiprocessors_;
    const int64_t counters = int64_t{kCountersPerMultiprocessor} * multiprocessors_;
    TAKT_ASSIGN_OR_RETURN(partials_, allocate_device(partials * 4, "partial sums"));
    TAKT_ASSIGN_OR_RETURN(counters_, allocate_zeroed(counters * 4, "counters", stream_));
    return {};
  }

  std::string_view name() const override { return "wgmma"; }

  // The epilogue is fused, so nothing lies between the product and the result.
  Status reserve_gated(int32_t /*max_rows*/, const RowsView& /*weights*/) override { return {}; }

  Status linear(const RowsView& in, const RowsView& weights, const RowsView& out) override {
    return multiply(in, weights, out, out.is_float ? Epilogue::kFloat : Epilogue::kBf16);
  }

  Status gated_linear(const RowsView& in, const RowsView& weights, const RowsView& out) override {
    return multiply(in, weights, out, Epilogue::kSwiGlu);
  }

 private:
  // Maps are made for each launch, which is host arithmetic only, so that they end at the step's
  // last row: TMA then neither reads stale rows nor writes past the step.
  Status describe(CUtensorMap& map, const RowsView& view, int32_t box_rows) const {
    const std::array<cuuint64_t, 2> size = {static_cast<cuuint64_t>(view.width),
                                            static_cast<cuuint64_t>(view.count)};
    const auto row_bytes = static_cast<cuuint64_t>(view.row_bytes());
    const std::array<cuuint32_t, 2> box = {static_cast<cuuint32_t>(128 / view.element_bytes()),
                                           static_cast<cuuint32_t>(box_rows)};
    const std::array<cuuint32_t, 2> steps = {1, 1};
    const CUresult result = encode_(
        &map, view.is_float ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2,
        view.data, size.data(), &row_bytes, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result == CUDA_SUCCESS) return {};
    return internal_error("cuTensorMapEncodeTiled failed with error " + std::to_string(result) +
                          " for a matrix of " + std::to_string(view.count) + " x " +
                          std::to_string(view.width));
  }

  Status multiply(const RowsView& in, const RowsView& weights, const RowsView& out,
                  Epilogue epilogue) {
    const GemmShape shape{.tokens = in.count, .weight_rows = weights.count, .depth = in.width};
    const GemmPlan plan = plan_gemm(shape, multiprocessors_);
    GemmArguments arguments{.out = out,
                            .shape = shape,
                            .plan = plan,
                            .epilogue = epilogue,
                            .partials = as<float>(partials_),
                            .counters = as<uint32_t>(counters_)};
    TAKT_RETURN_IF_ERROR(describe(arguments.in_map, in, plan.tile_tokens));
    TAKT_RETURN_IF_ERROR(describe(arguments.weights_map, weights, plan.tile_weight_rows));
    if (plan.is_decode()) return check(decode_gemm(arguments, stream_), "the decode GEMM");
    TAKT_RETURN_IF_ERROR(describe(arguments.out_map, out, kStoreTokens));
    return check(tiled_gemm(arguments, stream_), "the tiled GEMM");
  }

  int32_t multiprocessors_;
  cudaStream_t stream_;
  EncodeFunction encode_ = nullptr;
  DeviceMemory partials_;
  DeviceMemory counters_;
};

}  // namespace

Result<std::unique_ptr<Gemm>> make_wgmma_gemm(int32_t multiprocessors, cudaStream_t stream) {
  auto gemm = std::make_unique<WgmmaGemm>(multiprocessors, stream);
  TAKT_RETURN_IF_ERROR(gemm->initialise());
  return gemm;
}

}  // namespace takt::cuda
