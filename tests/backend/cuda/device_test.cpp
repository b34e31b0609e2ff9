// Machines that the emulator cannot be. The functions here take the place of the runtime's.

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "takt/backend/cuda/cuda_ops.h"

namespace {

struct Machine {
  cudaError_t error = cudaSuccess;
  int driver_version = CUDART_VERSION;
  int capability = 90;
};

Machine machine;

std::string found_on(Machine described) {
  machine = described;
  const takt::Result<std::string> device = takt::find_cuda_device();
  EXPECT_TRUE(device.ok() || device.status().code() == takt::StatusCode::kUnavailable);
  return device.ok() ? *device : device.status().message();
}

TEST(FindCudaDevice, NamesTheCardOrWhatIsWrong) {
  EXPECT_EQ(found_on({.capability = 80}), "Card");
  EXPECT_EQ(found_on({.capability = 120}), "Card");
  EXPECT_EQ(found_on({.capability = 75}), "Card is sm_75, and sm_80 or later is needed");
  EXPECT_EQ(found_on({.error = cudaErrorInsufficientDriver, .driver_version = 0}),
            "no NVIDIA driver was found");
  EXPECT_TRUE(found_on({.error = cudaErrorInsufficientDriver, .driver_version = 12040})
                  .starts_with("the NVIDIA driver is too old: it supports CUDA 12.4, and"));
  EXPECT_EQ(found_on({.error = cudaErrorNoDevice}),
            "no NVIDIA GPU is visible (see CUDA_VISIBLE_DEVICES)");
  EXPECT_TRUE(found_on({.error = cudaErrorSystemDriverMismatch})
                  .ends_with("(cudaErrorSystemDriverMismatch)"));
}

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  *count = machine.error == cudaSuccess ? 1 : 0;
  return machine.error;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the header's is camelCase
cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine.driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  std::string_view("Card").copy(prop->name, sizeof(prop->name));
  prop->major = machine.capability / 10;
  prop->minor = machine.capability % 10;
  return cudaSuccess;
}
