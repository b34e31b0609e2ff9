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

namespace {

bool without_extensions = false;

Target with_extensions(Target target) {
#if HWY_ARCH_X86
  if (target.id == HWY_AVX3 && __builtin_cpu_supports("avx512vnni")) {
    target.int8_dot = true;
    // AMD's issues twice a cycle, like a multiply-add. Intel's is no faster than two of those.
    target.bf16_dot = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
    target.one_stream = target.bf16_dot;
    target.name = target.bf16_dot ? "AVX512_BF16" : "AVX512_VNNI";
  }
  if (target.id == HWY_AVX2 && __builtin_cpu_supports("avxvnni")) {
    target.int8_dot = true;
    target.name = "AVX_VNNI";
  }
#endif
  return target;
}

}  // namespace

Target current_target() {
  const int64_t id = HWY_DYNAMIC_DISPATCH(target_id)();
  const char* name = id == HWY_AVX3 ? "AVX512" : hwy::TargetName(id);
  const Target plain = {.id = id, .name = name, .lanes = HWY_DYNAMIC_DISPATCH(target_lanes)()};
  return without_extensions ? plain : with_extensions(plain);
}

std::vector<Target> supported_targets() {
  const Target before = current_target();
  hwy::SetSupportedTargetsForTest(0);
  std::vector<Target> targets;
  // Highway reports one of its two portable targets, which need not be the one compiled here.
  int64_t ids = (hwy::SupportedTargets() & HWY_TARGETS) | HWY_STATIC_TARGET;
  for (; ids != 0; ids &= ids - 1) {
    use_target({.id = ids & -ids});
    const Target plain = current_target();
    if (with_extensions(plain).int8_dot) targets.push_back(with_extensions(plain));
    targets.push_back(plain);
  }
  use_target(before);
  return targets;
}

void use_target(const Target& target) {
  without_extensions = !target.int8_dot;
  hwy::SetSupportedTargetsForTest(target.id);
  hwy::GetChosenTarget().Update(target.id);
}

}  // namespace takt::cpu
#endif
