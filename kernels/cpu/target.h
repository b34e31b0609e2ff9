#pragma once

#include <cstdint>
#include <vector>

namespace takt::cpu {

// An instruction set that the kernels are compiled for.
struct Target {
  int64_t id;
  const char* name;
  int lanes;  // floats in a vector
  // Dot products that are worth using. They are extensions, so an id is listed with and without.
  bool bf16_dot = false;
  bool int8_dot = false;
  bool amx = false;  // for bf16 matrix products. Attention goes by bf16_dot
  // Whether a core reads memory fastest in one run that is prefetched far ahead, as AMD's with
  // AVX-512 do. Others are faster with several runs side by side.
  bool one_stream = false;
};

// The one in use: the best that this machine supports, unless use_target() has been called.
Target current_target();

// Those that this machine supports, best first.
std::vector<Target> supported_targets();

// For tests. Packed weights depend on the target, so none may be alive across this call.
void use_target(const Target& target);

}  // namespace takt::cpu
