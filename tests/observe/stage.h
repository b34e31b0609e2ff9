#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "takt/engine/types.h"
#include "takt/observe/record.h"

namespace takt {

struct Arrival {
  Duration at{};
  int32_t prompt_tokens = 0;
  int32_t output_tokens = 0;
  std::string id;  // empty: its number
};

// Serves `arrivals` with the production pipeline on virtual time, on a device whose step takes 5 ms
// and 0.05 ms a token. Returns the record as `takt explain` would read it.
Snapshot stage(std::vector<Arrival> arrivals, EngineConfig config, int depth);

}  // namespace takt
