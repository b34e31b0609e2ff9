#pragma once

#include <optional>
#include <string>

#include "takt/config/settings.h"
#include "takt/core/status.h"
#include "takt/hub/hub.h"
#include "takt/service/generate.h"

namespace takt {

// Runs until SIGTERM, SIGINT or an engine fault.
Status serve(const Settings& settings);

struct ClientOptions {
  std::string url = "grpc://127.0.0.1:50051";
  std::optional<double> timeout_seconds;
  GenerateInput input;  // all but the prompt and the deadline
};

// A prompt of "-" reads standard input.
Status complete(const ClientOptions& options, const std::string& prompt);

// Takes the user's turns from standard input, a line each.
Status chat(const ClientOptions& options, const std::optional<std::string>& system);

// Prints the model's folder.
Status download(const ModelSource& source);

}  // namespace takt
