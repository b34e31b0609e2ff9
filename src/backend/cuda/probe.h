#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "takt/backend/cuda/cuda_ops.h"
#include "takt/core/status.h"
#include "takt/core/step.h"
#include "takt/model/config.h"

// Runs one op on random data, which is the same for any options, and times it.

namespace takt::cuda {

struct ProbeShapes {
  int32_t layers = 0;
  int32_t hidden = 0;
  int32_t intermediate = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t vocabulary = 0;
  int32_t block_size = 0;
};

ProbeShapes probe_shapes(const ModelConfig& model, int32_t block_size);

struct ProbeMatrix {
  enum class Kind : uint8_t { kLinear, kGated, kHead };

  std::string name;
  Kind kind = Kind::kLinear;
  int32_t outputs = 0;
  int32_t inputs = 0;
  bool is_stored_in_fp8 = false;  // as in a checkpoint with a scale for each 128 x 128

  int32_t weight_rows() const { return kind == Kind::kGated ? 2 * outputs : outputs; }
  // How many copies of it are read in turn, so that none is found in L2.
  int32_t cold_copies() const;
};

std::vector<ProbeMatrix> probe_matrices(const ProbeShapes& shapes);

// Each sequence has `tokens` new ones, which bring it to `context`.
struct AttentionCase {
  int32_t sequences = 0;
  int32_t tokens = 0;
  int32_t context = 0;
};

struct Measurement {
  std::vector<float> values;
  int32_t width = 0;
  // The mean of launches that follow each other. The emulator's time means nothing, so it has none.
  std::optional<double> seconds;
  // For attention: the disagreement() of the first and last sequence's newest token with a
  // reference that the host computes.
  double host_disagreement = 0;
};

// One measurement for each token count, or for each case.
Result<std::vector<Measurement>> probe_gemm(const CudaOptions& options, const ProbeShapes& shapes,
                                            const ProbeMatrix& matrix,
                                            std::span<const int32_t> tokens);
Result<std::vector<Measurement>> probe_attention(const CudaOptions& options,
                                                 const ProbeShapes& shapes,
                                                 std::span<const AttentionCase> cases);

// How far values are from the reference, as a multiple of what rounding could explain: above 1 is
// wrong. A value that is not finite gives infinity. `is_fp8` is for an FP8 product beside a bf16
// one.
double disagreement(const Measurement& found, const Measurement& reference, bool is_fp8);

// How far a greedy token's logit is below a reference's largest, in units of the largest's lead
// over the mean: 0 for the reference's own choice, and about 1 for a token picked blindly. Infinity
// if a logit is not finite.
double greedy_shortfall(std::span<const float> logits, TokenId token);

}  // namespace takt::cuda
