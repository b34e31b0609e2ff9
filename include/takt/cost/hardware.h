#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/status.h"
#include "takt/cost/jitter.h"
#include "takt/cost/model_shape.h"
#include "takt/cost/step_cost.h"

namespace takt {

struct GemmRates {
  double launch_seconds = 0;
  double bytes_per_second = 0;  // of weights
  double flops = 0;
  double input_seconds = 0;  // for each input value; in FP8, mostly quantizing it
};

struct AttentionRates {
  double launch_seconds = 0;
  double kv_head_seconds = 0;  // for each KV head of each sequence
  double bytes_per_second = 0;
  double query_seconds = 0;  // for each head of each token in a chunk
  double flops = 0;
};

struct AllReduceRates {
  int32_t gpus = 0;
  double launch_seconds = 0;
  double bytes_per_second = 0;
};

// What kernels achieve, from which a step of any model can be added up.
struct KernelRates {
  double launch_seconds = 0;  // of an element-wise kernel
  GemmRates gemm_bf16;
  GemmRates gemm_fp8;
  AttentionRates attention_bf16;  // by the type of the KV cache
  AttentionRates attention_fp8;
  std::vector<AllReduceRates> all_reduce;
};

struct TimedStep {
  StepShape shape;
  double seconds = 0;
};

// Whole steps of one model, timed on the machine.
struct Calibration {
  ModelShape model;
  std::vector<TimedStep> steps;  // medians
  Jitter jitter;
};

struct HardwareProfile {
  std::string name;
  std::string evidence;  // where the figures come from; every report repeats it
  bool is_gpu = true;
  int64_t memory_bytes = 0;
  // For the roofline: the data sheet's, or the best that a calibration saw. FLOPs are bf16's.
  double peak_bytes_per_second = 0;
  double peak_flops = 0;
  KernelRates kernels;
  std::optional<Calibration> calibration;

  bool is_calibrated_for(const ModelShape& model) const {
    return calibration && calibration->model == model;
  }
};

// "h100-sxm", "h200-sxm", or the path of a file from `takt plan --calibrate` or scripts/gpu-check.
Result<HardwareProfile> load_profile(const std::string& name_or_path);
Result<HardwareProfile> parse_profile(std::string_view text);
std::string profile_json(const HardwareProfile& profile);

// The tensor-parallel sizes that `profile` can price for `model`, rising from 1.
std::vector<int32_t> parallel_sizes(const HardwareProfile& profile, const ModelShape& model);

// Uses the calibration where it applies, and otherwise the kernels. `gpus` is one of
// parallel_sizes().
std::shared_ptr<const StepCost> make_step_cost(const HardwareProfile& profile,
                                               const ModelShape& model, int32_t gpus = 1);

}  // namespace takt
