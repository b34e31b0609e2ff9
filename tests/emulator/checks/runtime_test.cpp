// Streams, events, copies and the card's settings.

#include <array>
#include <thread>

#include "checks/faulty_kernels.h"
#include "checks/instruction_kernels.h"
#include "checks/support.h"

namespace takt::emulator {
namespace {

class Streams : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking), cudaSuccess);
    ASSERT_EQ(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking), cudaSuccess);
    ASSERT_EQ(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), cudaSuccess);
    ASSERT_EQ(cudaMallocHost(&pinned, sizeof(int)), cudaSuccess);
    *pinned = 0;
  }

  void TearDown() override {
    EXPECT_EQ(cudaStreamDestroy(first), cudaSuccess);
    EXPECT_EQ(cudaStreamDestroy(second), cudaSuccess);
    EXPECT_EQ(cudaEventDestroy(event), cudaSuccess);
    EXPECT_EQ(cudaFreeHost(pinned), cudaSuccess);
  }

  void increment(cudaStream_t stream) { launch(add_one, {1, 1, 0, stream}, pinned); }

  cudaStream_t first = nullptr;
  cudaStream_t second = nullptr;
  cudaEvent_t event = nullptr;
  int* pinned = nullptr;
};

TEST_F(Streams, RunOnlyWhatIsWaitedFor) {
  increment(first);
  cudaEventRecord(event, first);
  increment(first);
  cudaStreamSynchronize(second);
  cudaStreamSynchronize(nullptr);
  EXPECT_EQ(*pinned, 0);
  cudaStreamWaitEvent(second, event);
  cudaStreamSynchronize(second);
  EXPECT_EQ(*pinned, 1);
  cudaDeviceSynchronize();
  EXPECT_EQ(*pinned, 2);
}

TEST_F(Streams, ABlockingOneIsOrderedWithTheDefault) {
  cudaStream_t blocking = nullptr;
  cudaStreamCreate(&blocking);
  increment(nullptr);
  cudaStreamSynchronize(blocking);
  EXPECT_EQ(*pinned, 1);
  increment(blocking);
  cudaStreamDestroy(blocking);
  cudaStreamSynchronize(nullptr);
  EXPECT_EQ(*pinned, 2);
  EXPECT_EQ(cudaStreamSynchronize(blocking), cudaErrorInvalidResourceHandle);
}

TEST_F(Streams, PollingFailsOnceAndThenEnds) {
  increment(first);
  cudaEventRecord(event, first);
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  EXPECT_EQ(*pinned, 0);
  EXPECT_EQ(cudaEventQuery(event), cudaSuccess);
  EXPECT_EQ(*pinned, 1);
}

TEST_F(Streams, ACopyReadsPinnedMemoryLateAndPageableMemoryAtOnce) {
  const DeviceArray<int> copies(2);
  int pageable = *pinned = 1;
  cudaMemcpyAsync(copies.data(), pinned, sizeof(int), cudaMemcpyHostToDevice, first);
  cudaMemcpyAsync(copies.data() + 1, &pageable, sizeof(int), cudaMemcpyHostToDevice, first);
  pageable = *pinned = 2;
  cudaStreamSynchronize(first);
  EXPECT_EQ(copies.read(), (std::vector<int>{pageable, 1}));
}

TEST_F(Streams, ServeSeveralHostThreads) {
  const auto work = [this](cudaStream_t stream) {
    for (int i = 0; i < 200; ++i) {
      const DeviceArray<int> scratch(1);
      increment(stream);
      EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
    }
  };
  std::thread other(work, second);
  work(first);
  other.join();
  EXPECT_EQ(*pinned, 400);
}

TEST(Copies, AreCheckedForBoundsAndDirection) {
  const DeviceArray<int> device(2);
  std::array<int, 3> host{};
  EXPECT_EQ(cudaMemcpy(device.data(), host.data(), 8, cudaMemcpyHostToDevice), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(device.data(), host.data(), 9, cudaMemcpyHostToDevice),
            cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(device.data(), host.data(), 8, cudaMemcpyDeviceToHost),
            cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemset(device.data(), 0, 9), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(device.data() + 1), cudaErrorInvalidValue);
}

TEST(Copies, KeepTheirPitches) {
  const DeviceArray<char> device(std::vector<char>(5, '.'));
  ASSERT_EQ(cudaMemcpy2D(device.data(), 3, "abcd", 2, 2, 2, cudaMemcpyHostToDevice), cudaSuccess);
  EXPECT_EQ(device.read(), (std::vector<char>{'a', 'b', '.', 'c', 'd'}));
}

[[noreturn]] void describe_card() {
  cudaDeviceProp card{};
  cudaGetDeviceProperties(&card, 0);
  int* value = nullptr;
  cudaMalloc(&value, 1000);
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  void* more = nullptr;
  const char* too_much = cudaGetErrorName(cudaMalloc(&more, free + 1));
  const char* portable = cudaGetErrorName(launch(add_one, {}, value));
  const char* hopper = cudaGetErrorName(launch(assert_positive, {}, 1));
  std::fprintf(stderr, "%s %d.%d, %d SMs, %zu shared, %zu of %zu free: %s %s %s", card.name,
               card.major, card.minor, card.multiProcessorCount, card.sharedMemPerBlockOptin, free,
               total, too_much, portable, hopper);
  std::_Exit(cudaDeviceSynchronize());
}

// The settings are read at start-up, so each child is a fresh run of this program.
TEST(Card, FollowsTheEnvironment) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread is running
  setenv("TAKT_EMULATOR_CAPABILITY", "80", 1);
  setenv("TAKT_EMULATOR_SMS", "4", 1);
  setenv("TAKT_EMULATOR_MEMORY_BYTES", "5000", 1);
  EXPECT_EXIT(describe_card(), testing::ExitedWithCode(0),
              "Emulated A100 8.0, 4 SMs, 166912 shared, 4000 of 5000 free: "
              "cudaErrorMemoryAllocation cudaSuccess cudaErrorNoKernelImageForDevice");
  setenv("TAKT_EMULATOR_SMS", "many", 1);
  EXPECT_EXIT(describe_card(), testing::ExitedWithCode(2), "");
  for (const char* name :
       {"TAKT_EMULATOR_CAPABILITY", "TAKT_EMULATOR_SMS", "TAKT_EMULATOR_MEMORY_BYTES"}) {
    unsetenv(name);
  }
  // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace
}  // namespace takt::emulator
