#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "takt/core/status.h"

namespace takt {

struct TemplateSource {
  std::filesystem::path file;
  std::string text;
};

// What a model's folder says about chat.
struct ChatFiles {
  std::optional<TemplateSource> standard;
  std::optional<TemplateSource> tool_use;             // only beside a standard one
  std::map<std::string, std::string> special_tokens;  // by the variable's name, such as bos_token
};

// Looks where `transformers` does, in its order. An error starts with the file's path.
Result<ChatFiles> read_chat_files(const std::filesystem::path& folder,
                                  const std::optional<std::filesystem::path>& override_file);

}  // namespace takt
