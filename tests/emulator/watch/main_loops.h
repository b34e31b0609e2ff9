#pragma once

#include "machine/program.h"

namespace takt::emulator {

// By instruction: whether it is in a loop that holds an mma or a wgmma, and no such loop within.
std::vector<bool> find_main_loops(const Program& program);

}  // namespace takt::emulator
