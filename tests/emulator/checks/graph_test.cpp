// Stream capture and graphs.

#include <array>
#include <thread>

#include "checks/instruction_kernels.h"
#include "checks/support.h"

namespace takt::emulator {
namespace {

class Graphs : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
    ASSERT_EQ(cudaMallocHost(&pinned, 2 * sizeof(int)), cudaSuccess);
    pinned[0] = pinned[1] = 0;
  }

  void TearDown() override {
    EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
    EXPECT_EQ(cudaFreeHost(pinned), cudaSuccess);
    cudaGetLastError();
  }

  cudaError_t increment(int* value) { return launch(add_one, {1, 1, 0, stream}, value); }

  void expect_refusal(cudaError_t error, const std::function<cudaError_t()>& call,
                      cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal) {
    ASSERT_EQ(cudaStreamBeginCapture(stream, mode), cudaSuccess);
    EXPECT_EQ(call(), error);
    EXPECT_EQ(increment(pinned), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(graph, nullptr);
  }

  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  int* pinned = nullptr;
};

TEST_F(Graphs, KeepTheArgumentsOfTheCaptureAndRunOnlyWhenLaunched) {
  int* target = pinned;
  std::array<void*, 1> arguments = {static_cast<void*>(&target)};
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaLaunchKernel(reinterpret_cast<const void*>(add_one), 1, 1, arguments.data(), 0, stream);
  ++target;
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  cudaDeviceSynchronize();
  EXPECT_EQ(pinned[0], 0);

  cudaGraphLaunch(executable, stream);
  cudaGraphLaunch(executable, stream);
  EXPECT_EQ(cudaGraphExecDestroy(executable), cudaSuccess);
  EXPECT_EQ(pinned[0], 0);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(pinned[0], 2);
  EXPECT_EQ(pinned[1], 0);
  EXPECT_EQ(cudaGraphLaunch(executable, stream), cudaErrorInvalidValue);
}

TEST_F(Graphs, ACaptureIsSpoiltByWaitingOrAllocating) {
  void* memory = nullptr;
  const cudaError_t unsupported = cudaErrorStreamCaptureUnsupported;
  expect_refusal(unsupported, [&] { return cudaMalloc(&memory, 4); });
  expect_refusal(unsupported, [&] { return cudaMallocHost(&memory, 4); });
  expect_refusal(unsupported, [&] { return cudaDeviceSynchronize(); });
  expect_refusal(unsupported, [&] { return cudaStreamQuery(stream); });
  expect_refusal(
      unsupported, [&] { return cudaStreamSynchronize(stream); }, cudaStreamCaptureModeRelaxed);
  expect_refusal(cudaErrorStreamCaptureImplicit, [&] { return launch(add_one, {1, 1}, pinned); });
}

TEST_F(Graphs, ACaptureBeginsAndEndsOnceOnOneThread) {
  EXPECT_EQ(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal),
            cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorIllegalState);
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaErrorIllegalState);
  std::thread([&] {
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureWrongThread);
  }).join();
}

}  // namespace
}  // namespace takt::emulator
