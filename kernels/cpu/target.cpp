#include "kernels/cpu/target.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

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
bool without_amx = false;

// Linux lets a process use the matrix registers once it has asked, from version 5.16 on.
bool request_amx() {
#ifdef __x86_64__
  constexpr unsigned kTilesAndBf16 = (1U << 24) | (1U << 22);
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  unsigned other = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &other, &other, &other, &features) != 0 &&
         (features & kTilesAndBf16) == kTilesAndBf16 && __builtin_cpu_supports("avx512bf16") &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

Target with_amx(Target target) {
  static const bool kGranted = request_amx();
  if (kGranted && target.id == HWY_AVX3 && target.int8_dot) {
    target.amx = true;
    target.name = "AMX";
  }
  return target;
}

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
  if (without_extensions) return plain;
  return without_amx ? with_extensions(plain) : with_amx(with_extensions(plain));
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
    const Target extended = with_extensions(plain);
    if (with_amx(extended).amx) targets.push_back(with_amx(extended));
    if (extended.int8_dot) targets.push_back(extended);
    targets.push_back(plain);
  }
  use_target(before);
  return targets;
}

void use_target(const Target& target) {
  without_extensions = !target.int8_dot;
  without_amx = !target.amx;
  hwy::SetSupportedTargetsForTest(target.id);
  hwy::GetChosenTarget().Update(target.id);
}

}  // namespace takt::cpu
#endif
