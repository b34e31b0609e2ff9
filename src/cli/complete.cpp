#include <array>
#include <iostream>

#include "commands.h"
#include "stream_answer.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

constexpr size_t kMaxPromptBytes = size_t{256} << 20;

Result<std::string> read_prompt(const std::string& argument) {
  if (argument != "-") return argument;
  std::string prompt;
  std::array<char, 65536> chunk{};
  while (std::cin.read(chunk.data(), chunk.size()).gcount() > 0) {
    prompt.append(chunk.data(), std::cin.gcount());
    if (prompt.size() > kMaxPromptBytes) return invalid_argument("the prompt is over 256 MiB");
  }
  return prompt;
}

}  // namespace

Status complete(const ClientOptions& options, const std::string& prompt) {
  TAKT_ASSIGN_OR_RETURN(std::string text, read_prompt(prompt));
  if (!is_valid_utf8(text)) return invalid_argument("the prompt is not valid UTF-8");
  return stream_answer(options, std::move(text)).status();
}

}  // namespace takt
