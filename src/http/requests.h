#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/status.h"
#include "takt/service/generate.h"

// Reads the bodies of OpenAI's requests. Types are checked here, and ranges by the service.
namespace takt {

enum class Endpoint : uint8_t { kCompletions, kChat };

struct CompletionRequest {
  Endpoint endpoint = Endpoint::kCompletions;
  std::vector<Prompt> prompts;  // at least one
  GenerateInput input;          // all but the prompt
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
};

Result<CompletionRequest> read_completion_request(Endpoint endpoint, std::string_view body);

struct TokenizeRequest {
  std::optional<std::string> model;
  Prompt prompt;
  bool add_special_tokens = true;
};

Result<TokenizeRequest> read_tokenize_request(std::string_view body);

struct DetokenizeRequest {
  std::optional<std::string> model;
  std::vector<int64_t> tokens;
  bool skip_special_tokens = false;
};

Result<DetokenizeRequest> read_detokenize_request(std::string_view body);

}  // namespace takt
