#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "takt/core/endpoint.h"
#include "takt/service/generate.h"

namespace takt {

// What `complete` and `chat` share.
struct ClientOptions {
  ServerEndpoint endpoint{.url = "grpc://127.0.0.1:50051"};
  std::optional<Duration> deadline;
  GenerateInput input;  // all but the prompt and the deadline
};

std::vector<Option> client_options(ClientOptions& options);

}  // namespace takt
