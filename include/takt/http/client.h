#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "takt/core/endpoint.h"
#include "takt/core/status.h"
#include "takt/service/generate.h"

// For http:// and https:// endpoints. A "/v1" at the end of the URL is overlooked, since that is
// how OpenAI's clients are given it.
namespace takt {

// The body of a successful reply. Any other becomes a status with the server's message.
Result<std::string> http_get(const ServerEndpoint& endpoint, std::string_view path);

// Streams a text or a chat's answer, and hands over each token as it arrives. Returning false from
// `on_delta` cancels the request.
Status generate_over_http(const ServerEndpoint& endpoint, const GenerateInput& input,
                          const std::function<bool(const Delta&)>& on_delta);

}  // namespace takt
