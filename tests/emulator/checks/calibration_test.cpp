// Kernels that are right on real cards must be right on the emulator.

#include <random>

#include "checks/cutlass_gemms.h"
#include "checks/support.h"

namespace takt::emulator {
namespace {

// Ragged against every tile, and deep enough for the pipelines to wrap around.
constexpr int kM = 264;
constexpr int kN = 200;
constexpr int kK = 328;

// Of -1, 0 and 1, so that the sums are exact in any order and in bf16.
std::vector<uint16_t> random_matrix(int count, std::mt19937& random) {
  std::vector<uint16_t> values(count);
  for (uint16_t& value : values) value = to_bf16(static_cast<float>(random() % 3) - 1);
  return values;
}

struct Strides {
  int row;  // along m or n
  int k;
};

void expect_exact(bool (*gemm)(const GemmArguments&), Strides a_strides, Strides b_strides) {
  std::mt19937 random(1);
  const std::vector<uint16_t> a = random_matrix(kM * kK, random);
  const std::vector<uint16_t> b = random_matrix(kN * kK, random);
  const std::vector<uint16_t> addend = random_matrix(kM * kN, random);
  const DeviceArray<uint16_t> device_a(a);
  const DeviceArray<uint16_t> device_b(b);
  const DeviceArray<uint16_t> device_addend(addend);
  const DeviceArray<uint16_t> device_out(addend.size());
  ASSERT_TRUE(gemm(
      {kM, kN, kK, device_a.data(), device_b.data(), device_addend.data(), device_out.data()}));
  const std::vector<uint16_t> out = device_out.read();
  int wrong = 0;
  for (int row = 0; row < kM; ++row) {
    for (int column = 0; column < kN; ++column) {
      float sum = from_bf16(addend[(row * kN) + column]);
      for (int k = 0; k < kK; ++k) {
        sum += from_bf16(a[(row * a_strides.row) + (k * a_strides.k)]) *
               from_bf16(b[(column * b_strides.row) + (k * b_strides.k)]);
      }
      if (from_bf16(out[(row * kN) + column]) != sum) ++wrong;
    }
  }
  EXPECT_EQ(wrong, 0) << "of " << out.size();
}

TEST(Calibration, CutlassSm90WithMulticast) {
  expect_exact(cutlass_sm90_k_major, {kK, 1}, {kK, 1});
}

TEST(Calibration, CutlassSm90Transposed) { expect_exact(cutlass_sm90_mn_major, {1, kM}, {1, kN}); }

TEST(Calibration, CutlassSm80) { expect_exact(cutlass_sm80, {kK, 1}, {1, kN}); }

}  // namespace
}  // namespace takt::emulator
