// Each rule of the emulator fires on a faulty kernel, and stays quiet on the same kernel mended.
// Where the race detector would speak first it is off, to show the rule behind it.

#include <cudaTypedefs.h>

#include <array>
#include <cmath>
#include <numeric>

#include "checks/faulty_kernels.h"
#include "checks/setting.h"
#include "checks/support.h"

namespace takt::emulator {
namespace {

constexpr uint32_t kPoisonWord = UINT32_MAX;

TEST(Memory, IsPoisonWhenFreshAndCheapWhenHuge) {
  constexpr int64_t kBytes = int64_t{70} << 30;
  const DeviceArray<char> pool(kBytes);
  const DeviceArray<uint32_t> out(1);
  launch(copy_word, {}, pool.data(), kBytes - 4, out.data());
  EXPECT_EQ(out.read()[0], kPoisonWord);
  ASSERT_EQ(cudaMemset(pool.data() + 1, 2, kBytes - 1), cudaSuccess);
  launch(copy_word, {}, pool.data(), kBytes - 4, out.data());
  EXPECT_EQ(out.read()[0], 0x02020202U);
  launch(copy_word, {}, pool.data(), 0, out.data());
  EXPECT_EQ(out.read()[0], 0x020202FFU);
}

TEST(Memory, HasExactBoundsAndAlignment) {
  const DeviceArray<char> in(102);
  const DeviceArray<uint32_t> out(1);
  const auto read_at = [&](int64_t offset) {
    return [&, offset] { launch(copy_word, {}, in.data(), offset, out.data()); };
  };
  expect_fault(cudaSuccess, "", read_at(96));
  expect_fault(cudaErrorIllegalAddress,
               "copy_word.*offset 100 is outside an allocation of 102 bytes.*PTX line [0-9]+: ld",
               read_at(100));
  expect_fault(cudaErrorIllegalAddress, "offset -4 is outside", read_at(-4));
  expect_fault(cudaErrorMisalignedAddress, "not aligned to 4 bytes", read_at(2));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(in.data()) % 512, 256U);
}

TEST(Memory, IsGoneOnceFreed) {
  const DeviceArray<char> in(4);
  const DeviceArray<uint32_t> out(1);
  expect_fault(cudaErrorIllegalAddress, "freed allocation", [&] {
    cudaFree(in.data());
    launch(copy_word, {}, in.data(), 0, out.data());
  });
}

TEST(Memory, OfTheHostAndOfTheDeviceAreApart) {
  const DeviceArray<uint32_t> out(1);
  EXPECT_DEATH(*static_cast<volatile uint32_t*>(out.data()) = 1, "");
  alignas(4) const std::array<char, 4> pageable{};
  expect_fault(cudaErrorIllegalAddress, "neither device memory nor pinned",
               [&] { launch(copy_word, {}, pageable.data(), 0, out.data()); });
}

TEST(Memory, SharedAndLocalHaveBounds) {
  const DeviceArray<uint32_t> word(std::vector<uint32_t>{0});
  launch(read_dynamic_shared, {.shared_bytes = 40}, 9, word.data());
  EXPECT_EQ(word.read()[0], kPoisonWord);
  expect_fault(cudaErrorIllegalAddress, "offset 40 is outside the 40 bytes of shared",
               [&] { launch(read_dynamic_shared, {.shared_bytes = 40}, 10, word.data()); });
  const DeviceArray<int> value(1);
  launch(read_local, {}, 3, value.data());
  EXPECT_EQ(value.read()[0], 13);
  expect_fault(cudaErrorIllegalAddress, "16 bytes of local",
               [&] { launch(read_local, {}, 4, value.data()); });
}

TEST(Fault, IsStickyAndDescribed) {
  expect_fault(cudaSuccess, "", [] { launch(assert_positive, {}, 1); });
  expect_fault(
      cudaErrorAssert, "later: cudaErrorAssert, kernel .*assertion `value > 0` failed", [] {
        launch(assert_positive, {}, 0);
        cudaDeviceSynchronize();
        cudaGetLastError();
        void* pointer = nullptr;
        const cudaError_t error = cudaMalloc(&pointer, 1);
        std::fprintf(stderr, "later: %s, %s\n", cudaGetErrorName(error), cudaGetErrorString(error));
      });
}

TEST(Launch, RefusesAnUnknownOpcodeByName) {
  expect_fault(
      cudaSuccess, "use_unemulated_opcode.*vabsdiff4.u32.u32.u32.*cudaErrorInvalidPtx",
      [] { std::fputs(cudaGetErrorName(launch(use_unemulated_opcode, {}, nullptr)), stderr); });
}

TEST(Launch, HasTheDriversLimits) {
  const DeviceArray<uint32_t> out(1);
  const auto start = [&](const Shape& shape) {
    return launch(read_dynamic_shared, shape, 0, out.data());
  };
  const auto allow = [](int bytes) {
    return cudaFuncSetAttribute(reinterpret_cast<const void*>(read_dynamic_shared),
                                cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  EXPECT_EQ(start({.threads = 1024, .shared_bytes = 48 << 10}), cudaSuccess);
  EXPECT_EQ(start({.threads = 1025}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(start({.blocks = 0}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(start({.shared_bytes = (48 << 10) + 1}), cudaErrorInvalidValue);
  EXPECT_EQ(allow((227 << 10) + 1), cudaErrorInvalidValue);
  EXPECT_EQ(allow(227 << 10), cudaSuccess);
  EXPECT_EQ(start({.shared_bytes = 227 << 10}), cudaSuccess);
  EXPECT_EQ(allow(48 << 10), cudaSuccess);
  EXPECT_EQ(launch(copy_word, {.threads = 65}, nullptr, 0, nullptr), cudaErrorLaunchOutOfResources);
  EXPECT_EQ(launch(read_from_neighbour, {.blocks = 3}, Flaw::kNone, nullptr),
            cudaErrorInvalidClusterSize);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidClusterSize);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST(Synchronisation, AMissingBarrierReadsPoison) {
  const DeviceArray<int> out(64);
  launch(reverse_through_shared, {.threads = 64}, Flaw::kNone, out.data());
  EXPECT_EQ(out.read()[0], 63);
  const Setting unchecked("TAKT_EMULATOR_RACES", "0");
  launch(reverse_through_shared, {.threads = 64}, Flaw::kMissingBarrier, out.data());
  EXPECT_EQ(out.read()[0], -1);
}

TEST(Synchronisation, ADeadlockNamesTheLineOfEachWarp) {
  expect_fault(cudaSuccess, "", [] { launch(meet_at_barriers, {.threads = 64}, 1); });
  expect_fault(cudaErrorLaunchTimeout,
               "deadlock.*warp 0, PTX line [0-9]+: bar.sync.*warp 1, PTX line [0-9]+: bar.sync",
               [] { launch(meet_at_barriers, {.threads = 64}, 2); });
}

TEST(Synchronisation, ALaneMustBeInItsOwnMask) {
  const DeviceArray<int> out(1);
  launch(shuffle_with_mask, {}, UINT32_MAX, out.data());
  EXPECT_EQ(out.read()[0], 3);
  expect_fault(cudaErrorIllegalInstruction, "lanes 0xffff0000 are not in their own mask",
               [&] { launch(shuffle_with_mask, {}, 0xFFFF, out.data()); });
}

TEST(Synchronisation, ABlockMustOutliveAccessesToItsSharedMemory) {
  const DeviceArray<int> out(1);
  launch(read_from_neighbour, {.blocks = 2}, Flaw::kNone, out.data());
  EXPECT_EQ(out.read()[0], 7);
  expect_fault(cudaErrorIllegalAddress, "block 0 of the cluster, which has exited", [&] {
    launch(read_from_neighbour, {.blocks = 2}, Flaw::kMissingBarrier, out.data());
  });
}

TEST(Synchronisation, RegistersComeOnlyFromWarpsThatGiveThemUp) {
  const DeviceArray<int> out(1);
  launch(trade_registers, {.threads = 384}, true, out.data());
  EXPECT_EQ(out.read()[0], 1);
  expect_fault(cudaErrorLaunchTimeout, "deadlock.*setmaxnreg.inc",
               [&] { launch(trade_registers, {.threads = 384}, false, out.data()); });
}

TEST(AsyncCopy, ArrivesOnlyAtItsWait) {
  const DeviceArray<float> in(std::vector<float>(32, 2.5F));
  const DeviceArray<float> out(32);
  launch(copy_asynchronously, {}, Flaw::kNone, in.data(), out.data());
  EXPECT_EQ(out.read(), in.read());
  const Setting unchecked("TAKT_EMULATOR_RACES", "0");
  launch(copy_asynchronously, {}, Flaw::kMissingWait, in.data(), out.data());
  EXPECT_TRUE(std::isnan(out.read()[0]));
}

TEST(BulkStore, ReadsItsSourceOnlyAtItsWait) {
  std::vector<int> indices(32);
  std::iota(indices.begin(), indices.end(), 0);
  const DeviceArray<int> out(32);
  launch(store_in_bulk, {}, Flaw::kNone, out.data());
  EXPECT_EQ(out.read(), indices);
  const Setting unchecked("TAKT_EMULATOR_RACES", "0");
  launch(store_in_bulk, {}, Flaw::kEarlyReuse, out.data());
  EXPECT_EQ(out.read()[5], -5);
  expect_fault(cudaErrorIllegalInstruction, "exited without waiting for a bulk store",
               [&] { launch(store_in_bulk, {}, Flaw::kMissingWait, out.data()); });
}

struct MapArguments {
  uint16_t* address = nullptr;
  std::array<cuuint64_t, 2> extents = {kTileSize, cuuint64_t{kTileSize} * kTiles};
  cuuint64_t stride_bytes = kTileSize * sizeof(uint16_t);
  std::array<cuuint32_t, 2> box = {kTileSize, kTileSize};
};

CUresult encode(CUtensorMap& map, const MapArguments& in) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  const std::array<cuuint32_t, 2> element_strides = {1, 1};
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function)(
      &map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, in.address, in.extents.data(), &in.stride_bytes,
      in.box.data(), element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

class Pipeline : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(encode(map, {tiles.data()}), CUDA_SUCCESS); }

  std::function<void()> with(Flaw flaw) {
    return [this, flaw] {
      launch(multiply_tiles, {.threads = kPipelineThreads}, flaw, map, out.data());
    };
  }

  const DeviceArray<uint16_t> tiles{
      std::vector<uint16_t>(size_t{kTiles} * kTileSize * kTileSize, to_bf16(3))};
  const DeviceArray<float> out{128};
  CUtensorMap map{};
};

TEST_F(Pipeline, IsRightWithoutAFlaw) {
  with(Flaw::kNone)();
  EXPECT_EQ(out.read(), std::vector<float>(128, kTiles * 16 * 3 * 3));
}

TEST_F(Pipeline, FaultsOnEachFlaw) {
  const Setting unchecked("TAKT_EMULATOR_RACES", "0");
  expect_fault(cudaErrorIllegalInstruction, "exited without waiting for a copy",
               with(Flaw::kEarlyExit));
  expect_fault(cudaErrorIllegalInstruction, "more arrivals than the 1", with(Flaw::kMissingWait));
  expect_fault(cudaErrorIllegalInstruction, "mbarrier .* not initialised",
               with(Flaw::kUninitialisedBarrier));
  expect_fault(cudaErrorLaunchTimeout, "deadlock.*warp 4", with(Flaw::kTooManyBytesExpected));
  expect_fault(cudaErrorIllegalInstruction, "overwritten while a wgmma", with(Flaw::kEarlyRelease));
  expect_fault(cudaErrorIllegalInstruction, "reads the accumulator",
               with(Flaw::kEarlyAccumulatorRead));
}

TEST_F(Pipeline, FaultsOnABadTensorMap) {
  ASSERT_EQ(encode(map, {tiles.data() + kTileSize}), CUDA_SUCCESS);
  expect_fault(cudaErrorIllegalAddress, "outside an allocation", with(Flaw::kNone));
  map = {};
  expect_fault(cudaErrorIllegalInstruction, "not an encoded tensor map", with(Flaw::kNone));
}

TEST_F(Pipeline, TensorMapsHaveTheDriversLimits) {
  uint16_t* start = tiles.data();
  for (const MapArguments& bad : {MapArguments{.address = start + 4},
                                  {.address = start, .extents = {kTileSize, 0}},
                                  {.address = start, .stride_bytes = 136},
                                  {.address = start, .box = {kTileSize, 257}},
                                  {.address = start, .box = {128, kTileSize}}}) {
    EXPECT_EQ(encode(map, bad), CUDA_ERROR_INVALID_VALUE);
  }
}

}  // namespace
}  // namespace takt::emulator
