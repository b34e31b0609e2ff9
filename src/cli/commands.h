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

struct CompleteOptions {
  std::string url = "grpc://127.0.0.1:50051";
  std::string prompt;  // "-" reads standard input
  std::optional<double> timeout_seconds;
  GenerateInput input;  // all but the prompt and the deadline
};

Status complete(const CompleteOptions& options);

// Prints the model's folder.
Status download(const ModelSource& source);

}  // namespace takt
