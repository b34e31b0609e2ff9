// Ordinary instructions against the host's processor and maths library.

#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "checks/instruction_kernels.h"
#include "checks/support.h"

namespace takt::emulator {
namespace {

constexpr unsigned kThreads = 128;
constexpr unsigned kBlocks = 32;
constexpr size_t kCases = size_t{kThreads} * kBlocks;

// Random bits mixed with numbers of ordinary size and with the edges of each format.
std::vector<uint64_t> operands(uint64_t seed) {
  constexpr auto kEdges = std::to_array<uint64_t>(
      {0, 1, UINT64_MAX, uint64_t{1} << 63, 0x80000000, 0x7FFFFFFF, 0x7F800000, 0x7F7FFFFF,
       0x477FF000, 0x33000000, 0x3F808000, 0x7C00, 0x8000, 0x7FF0000000000000, 0x0020000000000001});
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> exponent(-30, 20);
  std::vector<uint64_t> values(kCases);
  for (uint64_t& value : values) {
    const double number = std::exp2(exponent(random)) * (random() % 2 == 0 ? 1 : -1);
    const std::array<uint64_t, 4> choices = {random(), kEdges[random() % kEdges.size()],
                                             std::bit_cast<uint64_t>(number),
                                             std::bit_cast<uint32_t>(static_cast<float>(number))};
    value = choices[random() % choices.size()];
  }
  return values;
}

TEST(Instructions, GiveTheSameBitsAsTheHost) {
  const std::vector<uint64_t> a = operands(1);
  const std::vector<uint64_t> b = operands(2);
  const DeviceArray<uint64_t> device_a(a);
  const DeviceArray<uint64_t> device_b(b);
  const DeviceArray<uint64_t> device_out(kCases * kExactResults);
  ASSERT_EQ(launch(exact_results, {kBlocks, kThreads}, device_a.data(), device_b.data(),
                   device_out.data()),
            cudaSuccess);
  const std::vector<uint64_t> out = device_out.read();
  for (size_t i = 0; i < kCases; ++i) {
    std::array<uint64_t, kExactResults> expected{};
    exact_results_on_host(a[i], b[i], expected.data());
    for (size_t j = 0; j < expected.size(); ++j) {
      ASSERT_EQ(out[(i * kExactResults) + j], expected[j])
          << "result " << j << std::hex << " of " << a[i] << " and " << b[i];
    }
  }
}

long double reference(MathFunction function, long double x) {
  const std::array<long double, 8> values = {std::exp(x), std::log(x), std::log1p(x),
                                             std::sin(x), std::cos(x), std::tanh(x),
                                             std::erf(x), std::cbrt(x)};
  return values[static_cast<size_t>(function)];
}

// CUDA documents an error of at most 2 units in the last place from the rounded result.
template <class T>
void expect_documented_accuracy(void (*kernel)(MathFunction, const T*, T*)) {
  std::mt19937 random(3);
  std::uniform_real_distribution<T> exponent(-20, 40);  // large angles take the slow reduction
  std::vector<T> in(1024);
  for (T& x : in) x = std::exp2(exponent(random)) * (random() % 4 == 0 ? -1 : 1);
  const DeviceArray<T> device_in(in);
  const DeviceArray<T> device_out(in.size());
  for (int index = 0; index <= static_cast<int>(MathFunction::kCbrt); ++index) {
    const auto function = static_cast<MathFunction>(index);
    ASSERT_EQ(launch(kernel, {8, 128}, function, device_in.data(), device_out.data()), cudaSuccess);
    const std::vector<T> out = device_out.read();
    for (size_t i = 0; i < in.size(); ++i) {
      const auto expected = static_cast<T>(reference(function, in[i]));
      if (out[i] == expected || (std::isnan(expected) && std::isnan(out[i]))) continue;
      const T unit =
          std::nextafter(std::fabs(expected), std::numeric_limits<T>::max()) - std::fabs(expected);
      ASSERT_LE(std::fabs(out[i] - expected), 2 * unit) << "function " << index << " of " << in[i];
    }
  }
}

TEST(Instructions, RunTheMathsLibraryInSinglePrecision) {
  expect_documented_accuracy(apply_single);
}

TEST(Instructions, RunTheMathsLibraryInDoublePrecision) {
  expect_documented_accuracy(apply_double);
}

TEST(Instructions, ExchangeValuesInAWarp) {
  const DeviceArray<int> device_out(size_t{32} * kWarpResults);
  launch(exchange_in_warp, {}, device_out.data());
  const std::vector<int> out = device_out.read();
  const auto value = [](int lane) { return (lane * lane) - 100; };
  for (int lane = 0; lane < 32; ++lane) {
    const std::vector<int> expected = {value((lane / 8 * 8) + 3),
                                       value(lane % 16 >= 3 ? lane - 3 : lane),
                                       value(lane % 16 < 13 ? lane + 3 : lane),
                                       value(lane ^ 5),
                                       0x3FF,
                                       2,
                                       static_cast<int>(0xFU << (lane / 4 * 4)),
                                       -100,
                                       lane < 16 ? 120 : 376,
                                       lane < 20 ? 0xFFFFF : -1};
    const auto first = out.begin() + (ptrdiff_t{lane} * kWarpResults);
    EXPECT_EQ(std::vector<int>(first, first + kWarpResults), expected) << "lane " << lane;
  }
}

TEST(Divergence, LanesMeetAgainAfterLoopsOfDifferentLengths) {
  const DeviceArray<int> device_steps(128);
  const DeviceArray<int> device_sums(128);
  launch(diverge_and_sum, {2, 64}, device_steps.data(), device_sums.data());
  std::vector<int> steps(128);
  std::vector<int> sums(128);
  for (size_t i = 0; i < steps.size(); ++i) {
    for (size_t n = i + 1; n != 1; ++steps[i]) n = n % 2 == 0 ? n / 2 : (3 * n) + 1;
    for (size_t lane = 0; lane < 32; ++lane) sums[(i / 32 * 32) + lane] += steps[i];
  }
  EXPECT_EQ(device_steps.read(), steps);
  EXPECT_EQ(device_sums.read(), sums);
}

TEST(Divergence, LanesOfOneWarpCanShareASpinLock) {
  const DeviceArray<int> counters(std::vector<int>(3));
  launch(count_under_lock, {3, 70}, counters.data(), counters.data() + 1, counters.data() + 2);
  EXPECT_EQ(counters.read(), (std::vector<int>{0, 3 * 70, 3 * 35}));
}

TEST(Instructions, PrintFromAKernel) {
  testing::internal::CaptureStdout();
  launch(print_values, {1, 1}, 40, 2.5);
  cudaDeviceSynchronize();
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "40% of 2.50\n");
}

}  // namespace
}  // namespace takt::emulator
