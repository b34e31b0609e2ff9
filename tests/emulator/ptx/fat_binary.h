#pragma once

#include <cstdint>
#include <string_view>

namespace takt::emulator::ptx {

// What a fat binary holds for one card.
struct Images {
  int architecture = 0;    // of the PTX
  std::string_view ptx;    // never empty
  std::string_view cubin;  // empty if the card would have to compile the PTX
};

// `wrapper` is what nvcc passes to __cudaRegisterFatBinary; `capability` is 80 or 90.
Images select_images(const void* wrapper, int capability);

// The registers per thread that ptxas gave a kernel, or 0 if the cubin does not hold it.
uint32_t register_count(std::string_view cubin, std::string_view kernel);

}  // namespace takt::emulator::ptx
