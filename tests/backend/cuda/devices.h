#pragma once

#include <string>
#include <utility>

#include "takt/backend/cuda/cuda_ops.h"
#include "tests/ops/device.h"

namespace takt {

inline Device cuda_device_with(const CudaOptions& options, std::string name = "auto") {
  return {.name = std::move(name),
          .make = [options](const OpsConfig& config) { return make_cuda_ops(config, options); },
          .rounds_to_bf16 = true,
          .slow = true};
}

inline Device cuda_device(GemmChoice gemm = GemmChoice::kAuto, std::string name = "auto") {
  return cuda_device_with({.gemm = gemm}, std::move(name));
}

}  // namespace takt
