#include <cublas_v2.h>

#include "kernels/cuda/row_kernels.h"
#include "src/backend/cuda/device.h"
#include "src/backend/cuda/gemm.h"
#include "src/backend/cuda/library.h"

namespace takt::cuda {
namespace {

// What cuBLAS's manual recommends for Hopper and later. With its own, it never allocates in a step.
constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;

// The header overloads cublasGemmEx, so its type has to be spelt out. The cast checks it.
using GemmSignature = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                         int, int, const void*, const void*, cudaDataType, int,
                                         const void*, cudaDataType, int, const void*, void*,
                                         cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
using GemmFunction = decltype(static_cast<GemmSignature>(cublasGemmEx));

struct Cublas {
  decltype(&cublasCreate_v2) create = nullptr;
  decltype(&cublasDestroy_v2) destroy = nullptr;
  decltype(&cublasSetStream_v2) set_stream = nullptr;
  decltype(&cublasSetWorkspace_v2) set_workspace = nullptr;
  decltype(&cublasSetMathMode) set_math_mode = nullptr;
  decltype(&cublasGetStatusString) status_string = nullptr;
  GemmFunction gemm = nullptr;
};

Result<Cublas> load_cublas() {
  TAKT_ASSIGN_OR_RETURN(
      const Library library,
      Library::load("cuBLAS", "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR)));
  Cublas cublas;
  TAKT_RETURN_IF_ERROR(library.bind("cublasCreate_v2", cublas.create));
  TAKT_RETURN_IF_ERROR(library.bind("cublasDestroy_v2", cublas.destroy));
  TAKT_RETURN_IF_ERROR(library.bind("cublasSetStream_v2", cublas.set_stream));
  TAKT_RETURN_IF_ERROR(library.bind("cublasSetWorkspace_v2", cublas.set_workspace));
  TAKT_RETURN_IF_ERROR(library.bind("cublasSetMathMode", cublas.set_math_mode));
  TAKT_RETURN_IF_ERROR(library.bind("cublasGetStatusString", cublas.status_string));
  TAKT_RETURN_IF_ERROR(library.bind("cublasGemmEx", cublas.gemm));
  return cublas;
}

class CublasGemm final : public Gemm {
 public:
  CublasGemm(const Cublas& cublas, cudaStream_t stream)
      : cublas_(cublas), stream_(stream), handle_(nullptr, cublas.destroy) {}

  Status initialise() {
    TAKT_ASSIGN_OR_RETURN(workspace_, allocate_device(kWorkspaceBytes, "cuBLAS's workspace"));
    cublasHandle_t handle = nullptr;
    TAKT_RETURN_IF_ERROR(check_call(cublas_.create(&handle), "cublasCreate"));
    handle_.reset(handle);
    // Setting the stream resets the workspace, so it comes first.
    TAKT_RETURN_IF_ERROR(check_call(cublas_.set_stream(handle, stream_), "cublasSetStream"));
    TAKT_RETURN_IF_ERROR(check_call(
        cublas_.set_workspace(handle, workspace_.get(), kWorkspaceBytes), "cublasSetWorkspace"));
    // Otherwise it may add the parts of a split K in bf16.
    return check_call(
        cublas_.set_math_mode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "cublasSetMathMode");
  }

  std::string_view name() const override { return "cuBLAS"; }
  bool takes_fp8() const override { return false; }

  Status reserve(int32_t max_rows, const GemmWeights& weights, bool is_gated) override {
    const int64_t bytes = products(max_rows, weights).bytes();
    if (!is_gated || bytes <= products_bytes_) return {};
    TAKT_ASSIGN_OR_RETURN(products_, allocate_device(bytes, "the gate and up products"));
    products_bytes_ = bytes;
    return {};
  }

  // cuBLAS is column-major, so it sees each matrix transposed: out^T = weights * in^T.
  Status linear(const RowsView& in, const GemmWeights& weights, const RowsView& out) override {
    TAKT_CHECK(!weights.is_fp8());
    // The product is added to the bias, which either precision holds exactly, and rounded once.
    if (weights.bias != nullptr) {
      TAKT_RETURN_IF_ERROR(check(repeat_row(weights.bias, out, stream_), "the bias kernel"));
    }
    const float one = 1;
    const float kept = weights.bias != nullptr ? 1 : 0;
    return check_call(
        cublas_.gemm(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, weights.rows, in.count, in.width,
                     &one, weights.data, CUDA_R_16BF, padded(weights.depth), in.data, CUDA_R_16BF,
                     in.stride(), &kept, out.data, out.is_float ? CUDA_R_32F : CUDA_R_16BF,
                     out.stride(), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
  }

  Status gated_linear(const RowsView& in, const GemmWeights& weights,
                      const RowsView& out) override {
    const RowsView both = products(in.count, weights);
    TAKT_CHECK(both.bytes() <= products_bytes_);
    TAKT_RETURN_IF_ERROR(linear(in, weights, both));
    return check(swiglu_rows(both, out, stream_), "the SwiGLU kernel");
  }

  Status add_norm(const AddNormArguments& arguments) override {
    return check(cuda::add_norm(arguments, stream_), "the norm kernel");
  }

 private:
  // In float32, so that the result is rounded once, as it is by the fused epilogue.
  RowsView products(int32_t rows, const GemmWeights& weights) const {
    return {.data = products_.get(), .count = rows, .width = weights.rows, .is_float = true};
  }

  Status check_call(cublasStatus_t status, std::string_view what) const {
    if (status == CUBLAS_STATUS_SUCCESS) return {};
    return internal_error(std::string(what) + " failed: " + cublas_.status_string(status));
  }

  Cublas cublas_;
  cudaStream_t stream_;
  DeviceMemory workspace_;
  DeviceMemory products_;
  int64_t products_bytes_ = 0;
  std::unique_ptr<cublasContext, decltype(Cublas::destroy)> handle_;
};

}  // namespace

Result<std::unique_ptr<Gemm>> make_cublas_gemm(cudaStream_t stream) {
  TAKT_ASSIGN_OR_RETURN(const Cublas cublas, load_cublas());
  auto gemm = std::make_unique<CublasGemm>(cublas, stream);
  TAKT_RETURN_IF_ERROR(gemm->initialise());
  return gemm;
}

}  // namespace takt::cuda
