#pragma once

#include <vector>

#include "src/backend/cpu/kv_cache.h"

namespace takt::cpu {

// Draws a step's samples, each on one thread.
class Sampler {
 public:
  Sampler(const OpsConfig& config, const KvCache& cache, ThreadPool& pool)
      : config_(config), cache_(cache), pool_(pool) {}

  Status allocate(Arena& arena);
  void draw_all(const Step& step, const Activations& logits, std::vector<SampleResult>& results);

 private:
  SampleResult draw_one(const Step& step, const Sample& sample, float* logits, ptrdiff_t thread);

  const OpsConfig& config_;
  const KvCache& cache_;
  ThreadPool& pool_;

  float* floats_ = nullptr;       // [thread][2][vocabulary]
  int32_t* counts_ = nullptr;     // [thread][vocabulary]
  TokenId* histories_ = nullptr;  // [thread][position]
};

}  // namespace takt::cpu
