// Calibration on the attention that Triton compiles from triton_attention.py.

#include <fatbinary_section.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <iterator>
#include <random>

#include "checks/support.h"

// What nvcc's generated code would call for a kernel of its own.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
void** __cudaRegisterFatBinary(void* wrapper);
void __cudaRegisterFunction(void** module, const char* host_stub, char* device_function,
                            const char* name, int thread_limit, uint3* thread, uint3* block,
                            dim3* block_size, dim3* grid_size, int* warp_size);
void __cudaRegisterFatBinaryEnd(void** module);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace takt::emulator {
namespace {

// These three are triton_attention.py's.
constexpr int kTileRows = 64;
constexpr int kThreads = 128;
constexpr int kSharedBytes = 128 << 10;
// Ragged, and enough tiles for the three stages to wrap around.
constexpr int kTokens = 300;

// A kernel is launched by any address that has been registered for it: here, its name's.
const void* load_kernel(int head_size) {
  static std::array<std::string, 129> names;
  static const std::string image = [] {
    std::ifstream file(TAKT_TRITON_FAT_BINARY, std::ios::binary);
    return std::string(std::istreambuf_iterator<char>(file), {});
  }();
  static __fatBinC_Wrapper_t wrapper{FATBINC_MAGIC, FATBINC_VERSION,
                                     reinterpret_cast<const unsigned long long*>(image.data()),
                                     nullptr};
  std::string& name = names.at(head_size) = "attention_" + std::to_string(head_size);
  void** module = __cudaRegisterFatBinary(&wrapper);
  __cudaRegisterFunction(module, name.data(), name.data(), name.data(), -1, nullptr, nullptr,
                         nullptr, nullptr, nullptr);
  __cudaRegisterFatBinaryEnd(module);
  return name.data();
}

struct Head {
  explicit Head(int head_size) : size(head_size) {
    std::mt19937 random(1);
    for (std::vector<uint16_t>* rows : {&queries, &keys, &values}) {
      rows->resize(size_t{kTokens} * size);
      for (uint16_t& bits : *rows) bits = to_bf16((static_cast<float>(random() % 129) - 64) / 32);
    }
  }

  // For scores in base 2. Their deviation is then 4, so that a few keys decide each row.
  [[nodiscard]] float scale() const { return 3 / std::sqrt(static_cast<float>(size)); }

  [[nodiscard]] std::vector<uint16_t> attend_on_device() const {
    const void* kernel = load_kernel(size);
    const DeviceArray<uint16_t> device_queries(queries);
    const DeviceArray<uint16_t> device_keys(keys);
    const DeviceArray<uint16_t> device_values(values);
    const DeviceArray<uint16_t> out(values.size());
    const auto address = [](const auto& array) { return reinterpret_cast<uint64_t>(array.data()); };
    // The last stands for two scratch buffers, which Triton adds and this kernel does not use.
    std::array<uint64_t, 5> pointers = {address(device_queries), address(device_keys),
                                        address(device_values), address(out), 0};
    int tokens = kTokens;
    float factor = scale();
    std::array<void*, 8> arguments = {pointers.data(), &pointers[1], &pointers[2], &pointers[3],
                                      &tokens,         &factor,      &pointers[4], &pointers[4]};
    EXPECT_EQ(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes),
        cudaSuccess);
    EXPECT_EQ(cudaLaunchKernel(kernel, (kTokens + kTileRows - 1) / kTileRows, kThreads,
                               arguments.data(), kSharedBytes, nullptr),
              cudaSuccess);
    return out.read();
  }

  [[nodiscard]] std::vector<double> attend_on_host(int row) const {
    std::vector<double> out(size);
    double total = 0;
    for (int key = 0; key <= row; ++key) {
      double score = 0;
      for (int i = 0; i < size; ++i) {
        score += from_bf16(queries[(row * size) + i]) * from_bf16(keys[(key * size) + i]);
      }
      const double weight = std::exp2(score * scale());
      total += weight;
      for (int i = 0; i < size; ++i) out[i] += weight * from_bf16(values[(key * size) + i]);
    }
    for (double& value : out) value /= total;
    return out;
  }

  int size;
  std::vector<uint16_t> queries;
  std::vector<uint16_t> keys;
  std::vector<uint16_t> values;
};

class TritonAttention : public testing::TestWithParam<int> {};

TEST_P(TritonAttention, MatchesAReferenceInDoublePrecision) {
  // Values are at most 2. The weights and the result are each rounded to bf16, by 2^-8 at most.
  constexpr double kTolerance = 2 * 2 * 0x1p-8;
  const Head head(GetParam());
  const std::vector<uint16_t> out = head.attend_on_device();
  int wrong = 0;
  for (int row = 0; row < kTokens; ++row) {
    const std::vector<double> expected = head.attend_on_host(row);
    for (int i = 0; i < head.size; ++i) {
      const bool is_close =
          std::abs(from_bf16(out[(row * head.size) + i]) - expected[i]) <= kTolerance;
      if (!is_close) ++wrong;
    }
  }
  EXPECT_EQ(wrong, 0) << "of " << out.size();
}

INSTANTIATE_TEST_SUITE_P(HeadSize, TritonAttention, testing::Values(16, 32, 64, 128),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace takt::emulator
