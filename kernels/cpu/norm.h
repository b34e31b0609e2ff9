#pragma once

namespace takt::cpu {

// One row: residual += delta, unless delta is null; then out = RMSNorm(residual) * weight.
// `out` may be `delta` or `residual`.
void add_norm(const float* delta, float* residual, const float* weight, int width, float epsilon,
              float* out);

}  // namespace takt::cpu
