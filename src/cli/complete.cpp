#include <array>
#include <iostream>
#include <memory>

#include "client_options.h"
#include "options.h"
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

Status complete(const ClientOptions& options, const std::string& prompt) {
  TAKT_ASSIGN_OR_RETURN(std::string text, read_prompt(prompt));
  if (!is_valid_utf8(text)) return invalid_argument("the prompt is not valid UTF-8");
  return stream_answer(options, std::move(text)).status();
}

}  // namespace

Command complete_command() {
  const auto client = std::make_shared<ClientOptions>(ClientOptions{.input = {.max_tokens = 128}});
  const auto prompt = std::make_shared<std::string>();
  std::vector<Option> options = client_options(*client);
  options.push_back(required(
      text_option("PROMPT", "TEXT", "The text to continue; - reads standard input", *prompt)));
  return {.name = "complete",
          .summary = "Stream a completion from a server, then print its timing",
          .options = std::move(options),
          .run = [=](const SettingSources&) { return complete(*client, *prompt); }};
}

}  // namespace takt
