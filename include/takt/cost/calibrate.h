#pragma once

// Times made-up steps on a real back end. They overwrite its KV cache, so no engine may be using
// it.

#include <cstdint>
#include <functional>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/sampling.h"
#include "takt/core/status.h"
#include "takt/cost/hardware.h"

namespace takt {

// What the back end was set up for.
struct ProbeLimits {
  int32_t num_blocks = 0;
  int32_t block_size = 0;
  int32_t max_tokens = 0;
  int32_t max_sequences = 0;
  int32_t max_positions = 0;
  int32_t vocabulary_size = 0;
  Sampling sampling;
};

// One decode and one chunk that is bound by compute, in about a tenth of a second or, if that is
// longer, the time of five to ten decodes.
Result<std::vector<TimedStep>> time_few_steps(Backend& backend, const ProbeLimits& limits);

// Steps of every kind, for MeasuredCost, in under a minute unless one decode takes over 50 ms.
// `progress` hears the share that is done. The caller fills in the model.
Result<Calibration> time_many_steps(Backend& backend, const ProbeLimits& limits,
                                    const std::function<void(double)>& progress);

// The proportions of the CPU kernels, for scale_rates() to start from.
KernelRates typical_cpu_rates();

// `rates`, with memory and compute each sped up or slowed down until they give the times of the
// lightest and the heaviest of `steps`.
KernelRates scale_rates(const KernelRates& rates, const ModelShape& model,
                        const std::vector<TimedStep>& steps);

}  // namespace takt
