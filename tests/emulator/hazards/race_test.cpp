// Under every schedule, each detector fires on a faulty kernel and is quiet on the mended one.

#include <algorithm>
#include <fstream>

#include "checks/setting.h"
#include "checks/support.h"
#include "hazards/kernels.h"

namespace takt::emulator {
namespace {

std::vector<int> count_from(int first, int count, int step = 1) {
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = first + (i * step);
  return values;
}

class Hazard : public testing::TestWithParam<const char*> {
 protected:
  // Starts the kernel with something left out, which must be found.
  void expect_found(Omit omit, const std::string& message) {
    expect_fault(cudaErrorIllegalInstruction, message, [&] { start(omit); });
  }

  const Setting schedule{"TAKT_EMULATOR_SCHEDULE", GetParam()};
  const DeviceArray<int> out{64};
  std::function<void(Omit)> start;
};

TEST_P(Hazard, BetweenWarpsInSharedMemory) {
  start = [&](Omit omit) { launch(swap_twice, {.threads = 64}, omit, out.data()); };
  start(Omit::kNothing);
  EXPECT_EQ(out.read(), count_from(2, 64));
  expect_found(Omit::kFirstBarrier, "a race: .* of shared memory.*by lanes.*PTX line.*at block");
  expect_found(Omit::kSecondBarrier, "a race: .* of shared memory");
}

// The results are right here, since lanes run in step.
TEST_P(Hazard, BetweenLanesOfAWarp) {
  start = [&](Omit omit) { launch(swap_twice, {.threads = 32}, omit, out.data()); };
  start(Omit::kNothing);
  EXPECT_EQ(out.read()[31], 33);
  expect_found(Omit::kFirstBarrier, "lane 0 reads offset 31 .* after the write.*lanes 0x80000000");
  expect_found(Omit::kSecondBarrier, "lane 0 writes offset 0 .* after the read.*lanes 0x80000000");
}

TEST_P(Hazard, BetweenBlocksThatWriteOneWord) {
  launch(write_block_index, {.blocks = 64}, 1, out.data());
  EXPECT_EQ(out.read(), count_from(1, 64));
  expect_fault(cudaErrorIllegalInstruction, "a race: .* in global memory",
               [&] { launch(write_block_index, {.blocks = 64}, 2, out.data()); });
}

TEST_P(Hazard, InAReductionAcrossBlocks) {
  for (const bool uses_fences : {true, false}) {
    const DeviceArray<int> parts(size_t{3} * 64);
    const DeviceArray<uint32_t> counter(std::vector<uint32_t>{0});
    start = [&](Omit omit) {
      launch(add_parts, {.blocks = 3, .threads = 64}, omit, uses_fences, parts.data(),
             counter.data(), out.data());
    };
    const std::string race = "a race: lane [0-9]+ reads .* in global memory.*st.global";
    expect_found(Omit::kFirstBarrier, race);
    expect_found(Omit::kDeviceScope, race);
    if (uses_fences) expect_found(Omit::kFirstFence, race);
    if (uses_fences) expect_found(Omit::kSecondFence, race);
    start(Omit::kNothing);
    EXPECT_EQ(out.read(), count_from(0, 64, 3));
  }
}

TEST_P(Hazard, WithAThreadsAsynchronousCopy) {
  const DeviceArray<int> in(count_from(0, 64));
  start = [&](Omit omit) { launch(reverse_by_copy, {.threads = 64}, omit, in.data(), out.data()); };
  start(Omit::kNothing);
  EXPECT_EQ(out.read(), count_from(63, 64, -1));
  expect_found(Omit::kWait, "a race.*by an asynchronous operation.*cp.async.ca");
  expect_found(Omit::kFirstBarrier, "a race.*cp.async.ca");
}

TEST_P(Hazard, WithATmaStore) {
  start = [&](Omit omit) { launch(send_indices, {.threads = 64}, omit, out.data()); };
  start(Omit::kNothing);
  EXPECT_EQ(out.read(), count_from(0, 64));
  expect_found(Omit::kFirstFence, "a missing fence.proxy.async.*st.shared.*cp.async.bulk");
  expect_found(Omit::kSecondFence, "a missing fence.proxy.async");
  expect_found(Omit::kFirstBarrier, "a race.*cp.async.bulk");
  expect_found(Omit::kWait, "a race.*after the read.*cp.async.bulk");
  expect_found(Omit::kSecondBarrier, "a race.*cp.async.bulk");
}

TEST_P(Hazard, WithATmaLoad) {
  const DeviceArray<int> in(count_from(0, 128));
  const DeviceArray<int> doubled(128);
  start = [&](Omit omit) {
    launch(receive_twice, {.threads = 64}, omit, in.data(), doubled.data());
  };
  start(Omit::kNothing);
  EXPECT_EQ(doubled.read(), count_from(0, 128, 2));
  expect_found(Omit::kWait, "a race.*cp.async.bulk");
  expect_found(Omit::kSecondBarrier, "a race.*cp.async.bulk");
}

TEST_P(Hazard, WithAWgmma) {
  const DeviceArray<float> sums(128);
  start = [&](Omit omit) { launch(square_ones, {.threads = 128}, omit, sums.data()); };
  start(Omit::kNothing);
  EXPECT_EQ(sums.read(), std::vector<float>(128, 16));
  expect_found(Omit::kFirstFence, "a missing fence.proxy.async.*wgmma.mma_async");
  expect_found(Omit::kFirstBarrier, "a race.*wgmma.mma_async");
  expect_found(Omit::kSecondFence, "without a wgmma.fence");
  expect_found(Omit::kWait, "a race.*after the read.*wgmma.mma_async");
}

TEST_P(Hazard, WithAnotherBlocksMbarrier) {
  start = [](Omit omit) { launch(signal_neighbour, {.blocks = 2, .threads = 1}, omit); };
  start(Omit::kNothing);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  expect_found(Omit::kFirstFence, "a race.*mbarrier.init.*mbarrier.arrive");
  expect_found(Omit::kWait, "nothing keeps block 0 of the cluster from exiting.*mbarrier.arrive");
}

TEST_P(Hazard, WithAnEarlierKernel) {
  const DeviceArray<int> words(std::vector{2, 0});
  cudaLaunchAttribute dependent{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  dependent.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{1, 64, 0, nullptr, &dependent, 1};
  const DeviceArray<int> others(2);
  // The kernel in between does not shield the third from the first.
  start = [&](Omit omit) {
    cudaLaunchKernelEx(&config, add_after_previous, Omit::kNothing, words.data());
    cudaLaunchKernelEx(&config, add_after_previous, Omit::kNothing, others.data());
    cudaLaunchKernelEx(&config, add_after_previous, omit, words.data());
  };
  expect_found(Omit::kWaitBeforeLoad, "a load before griddepcontrol.wait");
  expect_found(Omit::kFirstBarrier, "lane 31: a load before griddepcontrol.wait");
  expect_found(Omit::kWaitBeforeStore, "a store to global memory before griddepcontrol.wait");
  expect_found(Omit::kWait, "no thread ran griddepcontrol.wait");
  start(Omit::kNothing);
  EXPECT_EQ(words.read()[1], 4);
  // After a copy, what the kernels before it wrote is safe to read.
  cudaLaunchKernelEx(&config, add_after_previous, Omit::kWaitBeforeLoad, words.data());
  EXPECT_EQ(words.read()[1], 10);
}

INSTANTIATE_TEST_SUITE_P(Schedule, Hazard, testing::Values("late", "eager", "random"),
                         [](const auto& test) { return std::string(test.param); });

// The order in which 4 blocks of 2 warps ran, and whether each of 16 copies finished at once.
std::pair<std::vector<int>, std::vector<int>> choices(const char* schedule, int seed = 0) {
  const Setting timing("TAKT_EMULATOR_SCHEDULE", schedule);
  const Setting seeding("TAKT_EMULATOR_SEED", std::to_string(seed));
  const DeviceArray<uint32_t> count(std::vector<uint32_t>{0});
  const DeviceArray<int> order(8);
  const DeviceArray<int> in(64);
  const DeviceArray<int> landed(16);
  launch(note_order, {.blocks = 4, .threads = 64}, count.data(), order.data());
  launch(peek_at_copy, {.blocks = 16, .threads = 1}, in.data(), landed.data());
  return {order.read(), landed.read()};
}

TEST(Schedule, LateAndEagerAreOpposites) {
  EXPECT_EQ(choices("late"), std::pair(std::vector{6, 7, 4, 5, 2, 3, 0, 1}, std::vector(16, 0)));
  EXPECT_EQ(choices("eager"), std::pair(std::vector{1, 0, 3, 2, 5, 4, 7, 6}, std::vector(16, 1)));
}

TEST(Schedule, RandomFollowsItsSeed) {
  const auto [order, landed] = choices("random", 1);
  EXPECT_TRUE(std::ranges::is_permutation(order, count_from(0, 8)));
  EXPECT_GT(std::ranges::count(landed, 0), 0);
  EXPECT_GT(std::ranges::count(landed, 1), 0);
  EXPECT_EQ(choices("random", 1), std::pair(order, landed));
  EXPECT_NE(choices("random", 2).first, order);
  EXPECT_NE(choices("random", 2).second, landed);
}

TEST(Schedule, AnUnknownOneIsRefusedByName) {
  const Setting timing("TAKT_EMULATOR_SCHEDULE", "soon");
  expect_fault(cudaErrorInitializationError, "'soon' and must be late, eager or random",
               [] { launch(note_order, {}, nullptr, nullptr); });
}

TEST(Mutants, AreCaughtOrSurviveAndLeaveTheLaunchAlone) {
  const std::string path = testing::TempDir() + "mutants-" + std::to_string(getpid());
  const Setting mutants("TAKT_EMULATOR_MUTANTS", path);
  const DeviceArray<int> parts(64);
  const DeviceArray<uint32_t> counter(std::vector<uint32_t>{0});
  const DeviceArray<int> out(64);
  // A block alone needs its second barrier, and no fence.
  launch(add_parts, {.threads = 64}, Omit::kNothing, true, parts.data(), counter.data(),
         out.data());
  EXPECT_EQ(out.read(), count_from(0, 64));
  EXPECT_EQ(counter.read()[0], 1U);
  std::string report;
  std::getline(std::ifstream(path), report, '\0');
  std::remove(path.c_str());
  EXPECT_TRUE(report.find("\tcaught\ta race") != std::string::npos) << report;
  EXPECT_TRUE(report.find("\tsurvived\t") != std::string::npos) << report;
}

}  // namespace
}  // namespace takt::emulator
