#pragma once

#include "isa/decoder.h"

namespace takt::emulator {

// The functions that the driver supplies to kernels: those behind assert and printf.
void decode_system_call(Decoder& decoder, std::string_view name,
                        const std::vector<Placement>& arguments);

}  // namespace takt::emulator
