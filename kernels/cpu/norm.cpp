#include "kernels/cpu/norm.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

void add_norm_row(const float* delta, float* residual, const float* weight, int width,
                  float epsilon, float* out) {
  const int whole = width - (width % kLanes);
  if (delta != nullptr) {
    for (int i = 0; i < whole; i += kLanes) {
      store(hn::Add(load(residual + i), load(delta + i)), residual + i);
    }
    for (int i = whole; i < width; ++i) residual[i] += delta[i];
  }

  Floats squares = splat(0);
  for (int i = 0; i < whole; i += kLanes) {
    squares = hn::MulAdd(load(residual + i), load(residual + i), squares);
  }
  float sum = sum_of(squares);
  for (int i = whole; i < width; ++i) sum += residual[i] * residual[i];

  const float scale = 1 / std::sqrt((sum / static_cast<float>(width)) + epsilon);
  for (int i = 0; i < whole; i += kLanes) {
    store(hn::Mul(hn::Mul(load(residual + i), splat(scale)), load(weight + i)), out + i);
  }
  for (int i = whole; i < width; ++i) out[i] = residual[i] * scale * weight[i];
}

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(add_norm_row);

void add_norm(const float* delta, float* residual, const float* weight, int width, float epsilon,
              float* out) {
  HWY_DYNAMIC_DISPATCH(add_norm_row)(delta, residual, weight, width, epsilon, out);
}

}  // namespace takt::cpu
#endif
