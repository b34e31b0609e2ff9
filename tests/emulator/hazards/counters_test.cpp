// The counters, on kernels whose counts can be worked out by hand.

#include "counters.h"

#include <algorithm>

#include "checks/support.h"
#include "hazards/kernels.h"

namespace takt::emulator {
namespace {

template <class T>
const T& find(const std::vector<T>& all, std::string T::* field, const std::string& start) {
  const auto found =
      std::ranges::find_if(all, [&](const T& one) { return (one.*field).starts_with(start); });
  if (found == all.end()) throw std::runtime_error("nothing was counted for " + start);
  return *found;
}

const AccessCounts& access(const LaunchCounts& launch, const std::string& opcode) {
  return find(launch.accesses, &AccessCounts::text, opcode);
}

const Traffic& traffic(const LaunchCounts& launch, const std::string& buffer) {
  return find(launch.traffic, &Traffic::name, buffer);
}

TEST(Counters, GiveBankConflictsSectorsAndBytesByStride) {
  struct Case {
    int bytes, stride;
    uint64_t passes, least_passes, sectors, least_sectors, read_bytes;
  };
  const DeviceArray<char> in(4096);
  const DeviceArray<int> out(1);
  for (const Case& expected : {Case{4, 1, 1, 1, 4, 4, 128},
                               {4, 0, 1, 1, 1, 1, 4},
                               {4, 2, 2, 1, 8, 4, 128},
                               {4, 3, 1, 1, 12, 4, 128},
                               {4, 32, 32, 1, 32, 4, 128},
                               {8, 1, 2, 2, 8, 8, 256},
                               {8, 2, 4, 2, 16, 8, 256},
                               {16, 1, 4, 4, 16, 16, 512},
                               {16, 8, 32, 4, 32, 16, 512}}) {
    SCOPED_TRACE(std::to_string(expected.bytes) + " by " + std::to_string(expected.stride));
    start_counting({{"in", in.data(), 4096}});
    launch(read_strided, {}, expected.bytes, expected.stride, in.data(), out.data());
    const LaunchCounts counts = stop_counting().at(0);
    EXPECT_EQ(access(counts, "st.shared").transactions, expected.passes);
    EXPECT_EQ(access(counts, "st.shared").least_transactions, expected.least_passes);
    EXPECT_EQ(access(counts, "ld.global").transactions, expected.sectors);
    EXPECT_EQ(access(counts, "ld.global").least_transactions, expected.least_sectors);
    EXPECT_EQ(traffic(counts, "in").read_bytes, expected.read_bytes);
  }
}

TEST(Counters, TellMainLoopsAndBlocksWithWorkApart) {
  const DeviceArray<float> out(size_t{3} * 32);
  for (const Results results : {Results::kComputed, Results::kSkipped}) {
    start_counting({}, results);
    for (const int row_bytes : {16, 128}) {
      launch(multiply_in_loops, {.blocks = 3}, 2, 5, row_bytes, out.data());
    }
    const std::vector<LaunchCounts> launches = stop_counting();
    ASSERT_EQ(launches.size(), 2U);
    const LaunchCounts& first = launches[0];
    EXPECT_NE(first.kernel.find("multiply_in_loops"), std::string::npos);
    ASSERT_EQ(first.blocks.size(), 3U);
    EXPECT_EQ(first.blocks[1].matrix_instructions, 0U);
    EXPECT_EQ(first.blocks[2].matrix_instructions, 10U);
    EXPECT_EQ(first.blocks[2].written_bytes, 2U * 128);
    EXPECT_FALSE(access(first, "st.global").in_main_loop);
    EXPECT_TRUE(access(first, "ldmatrix").in_main_loop);
    EXPECT_EQ(access(first, "ldmatrix").executions, 20U);
    EXPECT_EQ(access(first, "ldmatrix").transactions, 20U * 4);
    EXPECT_EQ(access(launches[1], "ldmatrix").transactions, 20U * 32);
  }
}

TEST(Counters, SplitABulkCopyAmongBuffersAndAllocations) {
  const DeviceArray<int> in(200);
  const DeviceArray<int> out(128);
  start_counting({{"head", in.data(), 100}, {"out", out.data(), 512}});
  launch(receive_twice, {.threads = 64}, Omit::kNothing, in.data(), out.data());
  const LaunchCounts counts = stop_counting().at(0);
  ASSERT_EQ(counts.traffic.size(), 3U);
  EXPECT_EQ(traffic(counts, "head").read_bytes, 100U);
  EXPECT_EQ(traffic(counts, "out").written_bytes, 512U);
  const Traffic& rest = counts.traffic[1];
  EXPECT_EQ(rest.name, "");
  EXPECT_EQ(rest.allocation, reinterpret_cast<uint64_t>(in.data()));
  EXPECT_EQ(rest.allocation_bytes, 800U);
  EXPECT_EQ(rest.read_bytes, 412U);
}

TEST(Counters, RefuseOverlappingBuffersAndAStopWithoutAStart) {
  const DeviceArray<char> in(100);
  EXPECT_THROW(start_counting({{"a", in.data() + 50, 50}, {"b", in.data(), 51}}),
               std::runtime_error);
  EXPECT_THROW(stop_counting(), std::runtime_error);
}

}  // namespace
}  // namespace takt::emulator
