// A stand-in for the part of cuBLAS that takt uses. The real library holds only machine code. This
// one checks arguments against the documented contract and computes on the host, in stream order.

#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>

#include "cublas/reference_gemm.h"
#include "machine/device_memory.h"
#include "runtime/library_call.h"

struct cublasContext {  // NOLINT(readability-identifier-naming): named by cublasHandle_t
  cudaStream_t stream = nullptr;
  takt::emulator::DeviceRange workspace;
};

namespace takt::emulator {
namespace {

constexpr uintptr_t kWorkspaceAlignment = 256;

class Handles {
 public:
  static Handles& instance() {
    static auto* const handles = new Handles;  // outlives a program's static destructors
    return *handles;
  }

  cublasHandle_t create() {
    const std::scoped_lock lock(mutex_);
    auto context = std::make_unique<cublasContext>();
    cublasHandle_t handle = context.get();
    live_[handle] = std::move(context);
    return handle;
  }

  bool destroy(cublasHandle_t handle) {
    const std::scoped_lock lock(mutex_);
    return live_.erase(handle) != 0;
  }

  bool is_live(cublasHandle_t handle) {
    const std::scoped_lock lock(mutex_);
    return live_.contains(handle);
  }

 private:
  std::mutex mutex_;
  std::map<cublasHandle_t, std::unique_ptr<cublasContext>> live_;
};

cublasStatus_t refuse(cublasStatus_t status, const char* reason) {
  std::fprintf(stderr, "takt emulator: cuBLAS: %s\n", reason);
  return status;
}

cublasStatus_t bad_handle() { return refuse(CUBLAS_STATUS_NOT_INITIALIZED, "not a live handle"); }

bool is_aligned(const void* pointer, uintptr_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

bool is_on_host(const void* pointer) {
  return pointer != nullptr &&
         !DeviceMemory::is_device_address(reinterpret_cast<uintptr_t>(pointer));
}

// A column-major matrix as it is stored.
struct Matrix {
  const void* start;
  int64_t rows;
  int64_t columns;
  int64_t pitch;
  size_t element_bytes;

  [[nodiscard]] DeviceRange range() const {
    if (rows == 0 || columns == 0) return {};
    return {start, (((columns - 1) * pitch) + rows) * element_bytes};
  }
};

cublasStatus_t start_gemm(const cublasContext& context, const ReferenceGemm& gemm, const void* a,
                          const void* b, void* c) {
  const std::array<Matrix, 3> matrices = {{
      {a, gemm.transposes_a ? gemm.k : gemm.m, gemm.transposes_a ? gemm.m : gemm.k, gemm.a_pitch,
       2},
      {b, gemm.transposes_b ? gemm.n : gemm.k, gemm.transposes_b ? gemm.k : gemm.n, gemm.b_pitch,
       2},
      {c, gemm.m, gemm.n, gemm.c_pitch, gemm.c_is_f32 ? 4U : 2U},
  }};
  std::vector<DeviceRange> ranges;
  for (const Matrix& matrix : matrices) {
    if (matrix.pitch < std::max<int64_t>(matrix.rows, 1)) {
      return refuse(CUBLAS_STATUS_INVALID_VALUE, "a leading dimension is less than the rows");
    }
    if (!is_aligned(matrix.start, matrix.element_bytes)) {
      return refuse(CUBLAS_STATUS_INVALID_VALUE, "a matrix is not aligned to its type");
    }
    ranges.push_back(matrix.range());
  }
  if (gemm.m == 0 || gemm.n == 0) return CUBLAS_STATUS_SUCCESS;
  ranges.push_back(context.workspace);
  const auto work = [gemm, scratch = context.workspace.bytes](const std::vector<std::byte*>& at) {
    // cuBLAS may overwrite its workspace. Spoiling the start is enough to show a second use of it.
    if (scratch != 0) std::memset(at[3], kPoison, std::min<size_t>(scratch, 4096));
    gemm.run(at[0], at[1], at[2]);
  };
  return enqueue_library_call(context.stream, "cublasGemmEx", std::move(ranges), work) ==
                 cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}

struct StatusText {
  cublasStatus_t status;
  const char* name;
  const char* description;
};

StatusText text_of(cublasStatus_t status) {
#define TAKT_STATUS(code, description) \
  StatusText { code, #code, description }
  constexpr std::array kTexts = {
      TAKT_STATUS(CUBLAS_STATUS_SUCCESS, "success"),
      TAKT_STATUS(CUBLAS_STATUS_NOT_INITIALIZED, "the library was not initialized"),
      TAKT_STATUS(CUBLAS_STATUS_INVALID_VALUE, "an unsupported value was passed"),
      TAKT_STATUS(CUBLAS_STATUS_EXECUTION_FAILED, "the function failed to launch on the GPU"),
      TAKT_STATUS(CUBLAS_STATUS_NOT_SUPPORTED, "the requested functionality is not supported"),
  };
#undef TAKT_STATUS
  const auto* found = std::ranges::find(kTexts, status, &StatusText::status);
  return found != kTexts.end() ? *found : StatusText{status, "unknown status", "unknown status"};
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  if (handle == nullptr)
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "a null pointer for the handle");
  *handle = Handles::instance().create();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  return Handles::instance().destroy(handle) ? CUBLAS_STATUS_SUCCESS : bad_handle();
}

// As documented, this also puts the default workspace back.
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  if (!Handles::instance().is_live(handle)) return bad_handle();
  *handle = {.stream = stream};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes) {
  if (!Handles::instance().is_live(handle)) return bad_handle();
  if (!is_aligned(workspace, kWorkspaceAlignment)) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "the workspace is not aligned to 256 bytes");
  }
  handle->workspace = {workspace, bytes};
  return CUBLAS_STATUS_SUCCESS;
}

// Every mode allows sums in fp32, which is what the stand-in makes.
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  if (!Handles::instance().is_live(handle)) return bad_handle();
  if ((mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) >
      CUBLAS_FP32_EMULATED_BF16X9_MATH) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "an unknown math mode");
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int a_pitch, const void* b,
                            cudaDataType b_type, int b_pitch, const void* beta, void* c,
                            cudaDataType c_type, int c_pitch, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm) {
  if (!Handles::instance().is_live(handle)) return bad_handle();
  if (m < 0 || n < 0 || k < 0 || std::max(a_operation, b_operation) > CUBLAS_OP_C) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "a negative size or an unknown operation");
  }
  if (!is_on_host(alpha) || !is_on_host(beta)) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "alpha and beta must point to host memory");
  }
  if (a_type != CUDA_R_16BF || b_type != CUDA_R_16BF ||
      (c_type != CUDA_R_16BF && c_type != CUDA_R_32F) ||
      (compute_type != CUBLAS_COMPUTE_32F && compute_type != CUBLAS_COMPUTE_32F_PEDANTIC) ||
      (algorithm != CUBLAS_GEMM_DEFAULT && algorithm != CUBLAS_GEMM_DEFAULT_TENSOR_OP)) {
    return refuse(
        CUBLAS_STATUS_NOT_SUPPORTED,
        "the stand-in takes bf16 to bf16 or f32, CUBLAS_COMPUTE_32F and the default algorithm");
  }
  const ReferenceGemm gemm{.m = m,
                           .n = n,
                           .k = k,
                           .transposes_a = a_operation != CUBLAS_OP_N,
                           .transposes_b = b_operation != CUBLAS_OP_N,
                           .a_pitch = a_pitch,
                           .b_pitch = b_pitch,
                           .c_pitch = c_pitch,
                           .c_is_f32 = c_type == CUDA_R_32F,
                           .alpha = *static_cast<const float*>(alpha),
                           .beta = *static_cast<const float*>(beta)};
  return start_gemm(*handle, gemm, a, b, c);
}

const char* cublasGetStatusName(cublasStatus_t status) { return text_of(status).name; }

const char* cublasGetStatusString(cublasStatus_t status) { return text_of(status).description; }

}  // extern "C"
}  // namespace takt::emulator
