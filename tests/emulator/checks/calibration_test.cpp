// Kernels that are right on real cards must be right on the emulator.

#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <random>

#include "checks/cutlass_gemms.h"
#include "checks/support.h"

namespace takt::emulator {
namespace {

// Ragged against every tile, and deep enough for the pipelines to wrap around.
constexpr int kM = 264;
constexpr int kN = 200;
constexpr int kRowBytes = 656;

// Halves from -1.5 to 1.5, so that the sums are exact in any order, even in an FP8 wgmma's 14 bits.
// NVIDIA's host code encodes them.
template <class Element>
struct RandomMatrix {
  RandomMatrix(int count, std::mt19937& random) : values(count) {
    for (float& value : values) value = (static_cast<float>(random() % 7) - 3) / 2;
  }

  [[nodiscard]] std::vector<Element> encoded() const {
    return std::vector<Element>(values.begin(), values.end());
  }

  std::vector<float> values;
};

enum class Major : uint8_t { kK, kMn };

template <class Element>
void expect_exact(bool (*gemm)(const GemmArguments&), Major a_major, Major b_major) {
  constexpr int kK = kRowBytes / sizeof(Element);
  std::mt19937 random(1);
  const RandomMatrix<Element> a(kM * kK, random);
  const RandomMatrix<Element> b(kN * kK, random);
  const RandomMatrix<nv_bfloat16> addend(kM * kN, random);
  const DeviceArray<Element> device_a(a.encoded());
  const DeviceArray<Element> device_b(b.encoded());
  const DeviceArray<nv_bfloat16> device_addend(addend.encoded());
  const DeviceArray<uint16_t> device_out(addend.values.size());
  ASSERT_TRUE(gemm({kM, kN, kK, device_a.data(), device_b.data(),
                    reinterpret_cast<const uint16_t*>(device_addend.data()), device_out.data()}));
  const std::vector<uint16_t> out = device_out.read();
  int wrong = 0;
  for (int row = 0; row < kM; ++row) {
    for (int column = 0; column < kN; ++column) {
      float sum = addend.values[(row * kN) + column];
      for (int k = 0; k < kK; ++k) {
        sum += a.values[a_major == Major::kK ? (row * kK) + k : (k * kM) + row] *
               b.values[b_major == Major::kK ? (column * kK) + k : (k * kN) + column];
      }
      if (from_bf16(out[(row * kN) + column]) != static_cast<float>(nv_bfloat16(sum))) ++wrong;
    }
  }
  EXPECT_EQ(wrong, 0) << "of " << out.size();
}

TEST(Calibration, CutlassSm90WithMulticast) {
  expect_exact<nv_bfloat16>(cutlass_sm90_k_major, Major::kK, Major::kK);
}

TEST(Calibration, CutlassSm90Transposed) {
  expect_exact<nv_bfloat16>(cutlass_sm90_mn_major, Major::kMn, Major::kMn);
}

TEST(Calibration, CutlassSm90Fp8) {
  expect_exact<__nv_fp8_e4m3>(cutlass_sm90_fp8, Major::kK, Major::kK);
}

TEST(Calibration, CutlassSm80) { expect_exact<nv_bfloat16>(cutlass_sm80, Major::kK, Major::kMn); }

}  // namespace
}  // namespace takt::emulator
