#pragma once

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

namespace takt::emulator {

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(size_t count) : count_(count) {
    EXPECT_EQ(cudaMalloc(&data_, count * sizeof(T)), cudaSuccess);
  }
  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) {
    EXPECT_EQ(cudaMemcpy(data_, values.data(), count_ * sizeof(T), cudaMemcpyDefault), cudaSuccess);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { cudaFree(data_); }

  [[nodiscard]] T* data() const { return data_; }

  // Waits for the default stream only.
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(count_);
    EXPECT_EQ(cudaMemcpy(values.data(), data_, count_ * sizeof(T), cudaMemcpyDefault), cudaSuccess);
    return values;
  }

 private:
  T* data_ = nullptr;
  size_t count_;
};

struct Shape {
  unsigned blocks = 1;
  unsigned threads = 32;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), const Shape& shape, Arguments... arguments) {
  const cudaLaunchConfig_t config{shape.blocks, shape.threads, shape.shared_bytes, shape.stream};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// A fault ends the context, so `start` runs in a child process. The emulator's message must match.
inline void expect_fault(cudaError_t error, const std::string& message,
                         const std::function<void()>& start) {
  const auto run = [&] {
    start();
    std::fprintf(stderr, "ended with %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
    std::_Exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0),
              message + ".*ended with " + cudaGetErrorName(error));
}

// Exact for integers up to 256.
inline uint16_t to_bf16(float value) { return std::bit_cast<uint32_t>(value) >> 16; }
inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace takt::emulator
