#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "src/backend/cuda/probe.h"

// What the self-check's child does, and what it tells its parent.

namespace takt::cuda {

struct Verdict {
  // kUnchecked: the reference could not run, or memory was short.
  enum class Kind : uint8_t { kPassed, kUnchecked, kSlower, kWrong };

  Kind kind = Kind::kPassed;
  std::string reason;

  // One line. Any other text reads as kWrong.
  std::string to_text() const;
  static Verdict from_text(std::string_view text);
};

// Gathers comparisons into a verdict.
class Judge {
 public:
  // Times add up within a `load`, `weight` times each: a kernel may lose on one matrix of a step.
  void compare(const std::string& what, const std::string& load, double weight,
               const Measurement& ours, const Measurement& reference, bool is_fp8);
  Verdict verdict() const;

 private:
  struct Load {
    std::string name;
    double ours = 0;
    double reference = 0;
  };

  std::string wrong_;
  std::vector<Load> loads_;
};

Verdict judge_gemm(const CudaOptions& options, const ProbeShapes& shapes, bool is_emulated);
// The same for the layers' matrices as an FP8 checkpoint stores them, which cuBLAS gets widened.
Verdict judge_stored_fp8(const CudaOptions& options, const ProbeShapes& shapes, bool is_emulated);
// The portable kernel against the host, and then the Hopper kernel against the portable one.
Verdict judge_portable(const CudaOptions& options, const ProbeShapes& shapes, bool is_emulated);
Verdict judge_attention(const CudaOptions& options, const ProbeShapes& shapes, bool is_emulated);

}  // namespace takt::cuda
