#pragma once

#include <cudaTypedefs.h>

#include "takt/core/status.h"

namespace takt::cuda {

using EncodeFunction = PFN_cuTensorMapEncodeTiled_v12000;

// Linking the driver would stop the program from loading on a machine without one.
Result<EncodeFunction> find_encoder();

}  // namespace takt::cuda
