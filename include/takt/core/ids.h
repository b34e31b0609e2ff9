#pragma once

#include <cstdint>

namespace takt {

using TokenId = int32_t;
using BlockId = int32_t;
// Names one sequence inside the engine. A client's request for n answers has n of them.
using RequestId = uint64_t;

}  // namespace takt
