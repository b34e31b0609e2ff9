#include "kernels/cpu/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/target.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace takt::cpu::HWY_NAMESPACE {
namespace {

int64_t target_id() { return HWY_TARGET; }
int target_lanes() { return kLanes; }

}  // namespace
}  // namespace takt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace takt::cpu {

HWY_EXPORT(target_id);
HWY_EXPORT(target_lanes);

Target current_target() {
  const int64_t id = HWY_DYNAMIC_DISPATCH(target_id)();
  const char* name = id == HWY_AVX3 ? "AVX512" : hwy::TargetName(id);
  return {.id = id, .name = name, .lanes = HWY_DYNAMIC_DISPATCH(target_lanes)()};
}

std::vector<Target> supported_targets() {
  const Target before = current_target();
  hwy::SetSupportedTargetsForTest(0);
  std::vector<Target> targets;
  // Highway reports one of its two portable targets, which need not be the one compiled here.
  int64_t ids = (hwy::SupportedTargets() & HWY_TARGETS) | HWY_STATIC_TARGET;
  for (; ids != 0; ids &= ids - 1) {
    use_target({.id = ids & -ids});
    targets.push_back(current_target());
  }
  use_target(before);
  return targets;
}

void use_target(const Target& target) {
  hwy::SetSupportedTargetsForTest(target.id);
  hwy::GetChosenTarget().Update(target.id);
}

}  // namespace takt::cpu
#endif
