#pragma once

#include <cstdint>

#include "takt/cost/hardware.h"
#include "takt/cost/model_shape.h"
#include "takt/cost/step_cost.h"

namespace takt {

// A step as the sum of its kernels. It never falls when anything in the shape grows.
class KernelCost final : public StepCost {
 public:
  // With several `gpus`, `rates` must have their all-reduce.
  KernelCost(const KernelRates& rates, const ModelShape& model, int32_t gpus = 1);

  Duration predict(const StepShape& shape) const override;
  double seconds(const StepShape& shape) const;

 private:
  double matrices(double tokens) const;
  double attention(const StepShape& shape) const;
  double element_wise(double tokens) const;
  double head(double samples) const;
  double all_reduce(double bytes) const;

  ModelShape model_;  // one GPU's shard
  double launch_seconds_;
  GemmRates bf16_;
  GemmRates layer_gemm_;
  AttentionRates attention_;
  AllReduceRates all_reduce_;  // for no GPUs if there is only one
};

}  // namespace takt
