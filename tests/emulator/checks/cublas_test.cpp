// The stand-in for cuBLAS, loaded as the product loads it.

#include <cublas_v2.h>
#include <dlfcn.h>

#include <cmath>

#include "checks/support.h"

namespace takt::emulator {
namespace {

using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);

template <class F>
F* find(const char* name) {
  static void* const library = dlopen("libcublas.so.13", RTLD_NOW);
  return reinterpret_cast<F*>(dlsym(library, name));
}

std::vector<uint16_t> bf16(std::initializer_list<float> values) {
  std::vector<uint16_t> bits;
  for (const float value : values) bits.push_back(to_bf16(value));
  return bits;
}

struct Call {
  cublasOperation_t a_operation = CUBLAS_OP_T;
  cublasOperation_t b_operation = CUBLAS_OP_N;
  int n = 2;
  int a_pitch = 3;
  int b_pitch = 3;
  float beta = 0;
  void* c = nullptr;
  cudaDataType c_type = CUDA_R_32F;
};

// Multiplies a 2x3 matrix by a 3x2 one, both stored as 1 to 6.
class Cublas : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(find<decltype(cublasCreate_v2)>("cublasCreate_v2")(&handle), CUBLAS_STATUS_SUCCESS);
  }
  void TearDown() override {
    EXPECT_EQ(find<decltype(cublasDestroy_v2)>("cublasDestroy_v2")(handle), CUBLAS_STATUS_SUCCESS);
  }

  cublasStatus_t multiply(const Call& call) {
    const float alpha = 1;
    return find<GemmEx>("cublasGemmEx")(
        handle, call.a_operation, call.b_operation, 2, call.n, 3, &alpha, values.data(),
        CUDA_R_16BF, call.a_pitch, values.data(), CUDA_R_16BF, call.b_pitch, &call.beta, call.c,
        call.c_type, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  }

  cublasHandle_t handle = nullptr;
  const DeviceArray<uint16_t> values{bf16({1, 2, 3, 4, 5, 6})};
  const DeviceArray<float> out{4};
};

TEST_F(Cublas, MultipliesColumnMajorMatrices) {
  ASSERT_EQ(multiply({.c = out.data()}), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(out.read(), (std::vector<float>{14, 32, 32, 77}));
  ASSERT_EQ(multiply({.a_operation = CUBLAS_OP_N, .a_pitch = 2, .c = out.data()}),
            CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(out.read(), (std::vector<float>{22, 28, 49, 64}));
  const DeviceArray<uint16_t> sums(bf16({1, 1, 1, 1}));
  ASSERT_EQ(multiply({.b_operation = CUBLAS_OP_T,
                      .b_pitch = 2,
                      .beta = 2,
                      .c = sums.data(),
                      .c_type = CUDA_R_16BF}),
            CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(sums.read(), bf16({24, 51, 30, 66}));
}

TEST_F(Cublas, RunsInTheOrderOfItsStream) {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  find<decltype(cublasSetStream_v2)>("cublasSetStream_v2")(handle, stream);
  multiply({.c = out.data()});
  EXPECT_TRUE(std::isnan(out.read()[0]));
  cudaStreamSynchronize(stream);
  EXPECT_EQ(out.read()[0], 14);
  cudaStreamDestroy(stream);
}

TEST_F(Cublas, RefusesWhatItsContractForbids) {
  EXPECT_EQ(multiply({.a_pitch = 2, .c = out.data()}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(multiply({.n = -1, .c = out.data()}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(multiply({.c = out.data(), .c_type = CUDA_R_16F}), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(
      find<decltype(cublasSetWorkspace_v2)>("cublasSetWorkspace_v2")(handle, out.data() + 1, 4),
      CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(find<decltype(cublasSetStream_v2)>("cublasSetStream_v2")(nullptr, nullptr),
            CUBLAS_STATUS_NOT_INITIALIZED);
  expect_fault(cudaErrorIllegalAddress, "cublasGemmEx.*outside an allocation",
               [&] { multiply({.n = 3, .c = out.data()}); });
}

}  // namespace
}  // namespace takt::emulator
