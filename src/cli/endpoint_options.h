#pragma once

#include <vector>

#include "command.h"
#include "takt/core/endpoint.h"

namespace takt {

// --url, --api-key and --ca-cert. `endpoint.url` is the default, and `endpoint` must outlive them.
// The key defaults to the variable `key_variable`, which other users cannot see in `ps`.
std::vector<Option> endpoint_options(ServerEndpoint& endpoint,
                                     const char* key_variable = "TAKT_API_KEY");

}  // namespace takt
