#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "takt/core/status.h"
#include "takt/model/ops.h"

namespace takt {

// kAuto is our own GEMM on Hopper, and cuBLAS on other GPUs.
enum class GemmChoice : uint8_t { kAuto, kTakt, kCublas };

struct CudaOptions {
  GemmChoice gemm = GemmChoice::kAuto;
  // The share of the GPU's memory, in (0, 1], that weights, buffers and the default cache fill.
  double memory_utilization = 0.9;
  // An answer does not depend on its batch: every sum has one order, and cuBLAS is not used.
  bool deterministic = false;
  bool fp8 = false;                       // quantizes the layers' matrices as they are loaded
  std::optional<std::string> gemm_table;  // the path of a file of measured tilings
  bool portable_attention = false;        // even where the wgmma kernel could run
  bool fp8_cache = false;                 // keys and values in e4m3
};

// The name of the GPU that make_cuda_ops() would use, or why there is none.
Result<std::string> find_cuda_device();

// The first `ranks` visible GPUs, joined by NCCL.
class GpuGroup;
Result<std::shared_ptr<GpuGroup>> make_gpu_group(int32_t ranks);

// With a group, each rank calls this at the same time, on the thread that will use and destroy the
// result. The group lasts as long as any of them.
Result<std::unique_ptr<Ops>> make_cuda_ops(const OpsConfig& config, const CudaOptions& options,
                                           std::shared_ptr<GpuGroup> group = nullptr);

}  // namespace takt
