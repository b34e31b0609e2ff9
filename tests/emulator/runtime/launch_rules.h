#pragma once

#include "machine/state.h"
#include "runtime/modules.h"

namespace takt::emulator {

// Checks a configuration as the driver does. The result lacks only its parameters.
Launch configure_launch(const Card& card, const Kernel& kernel, const cudaLaunchConfig_t& config);

// How many such blocks fit on one multiprocessor at once.
uint32_t resident_blocks(const Card& card, const Kernel& kernel, uint64_t threads,
                         uint64_t dynamic_shared_bytes);

}  // namespace takt::emulator
