#pragma once

#include <functional>

#include "takt/core/endpoint.h"
#include "takt/core/status.h"
#include "takt/service/generate.h"

namespace takt {

// Calls Generate and hands over each token as it arrives.
// Returning false from `on_delta` cancels the call.
Status generate_over_grpc(const ServerEndpoint& endpoint, const GenerateInput& input,
                          const std::function<bool(const Delta&)>& on_delta);

}  // namespace takt
