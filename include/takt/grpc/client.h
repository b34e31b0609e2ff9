#pragma once

#include <functional>
#include <string>

#include "takt/core/status.h"
#include "takt/service/generate.h"

namespace takt {

// Calls Generate on the server at `target` (HOST:PORT) and hands over each token as it arrives.
// Returning false from `on_delta` cancels the call.
Status generate_over_grpc(const std::string& target, const GenerateInput& input,
                          const std::function<bool(const Delta&)>& on_delta);

}  // namespace takt
