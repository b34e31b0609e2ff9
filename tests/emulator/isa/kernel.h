#pragma once

#include "isa/symbols.h"

namespace takt::emulator {

// Decodes a kernel with the functions it calls inlined. Faults with a list of every form of
// instruction in it that the emulator does not implement.
Program decode_kernel(const ptx::Module& module, const ptx::Function& kernel,
                      const GlobalResolver& resolve_global);

}  // namespace takt::emulator
