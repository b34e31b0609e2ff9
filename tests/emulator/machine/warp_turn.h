#pragma once

#include <string>

#include "machine/state.h"

namespace takt::emulator {

// Runs a warp until it yields, exits or all its paths are blocked.
//
// Diverged lanes form paths. The path with the lowest pc runs, and paths that meet at an
// instruction merge. An instruction that needs other lanes blocks its path until they arrive, so
// results do not depend on how the compiler laid out the code.
void take_turn(Warp& warp);

// "block (x, y, z) warp w, PTX line n: instruction"
std::string describe(const Warp& warp, uint32_t pc);
std::string describe(const Launch& launch, uint32_t cluster, uint32_t warp_number, uint32_t pc);

std::string on_one_line(std::string_view source);

}  // namespace takt::emulator
