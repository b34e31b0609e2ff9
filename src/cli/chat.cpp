#include <unistd.h>

#include <iostream>
#include <memory>

#include "client_options.h"
#include "options.h"
#include "stream_answer.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

// Leaves the conversation as it was if there is no answer.
Status take_turn(const ClientOptions& options, const std::string& line, Chat& conversation) {
  if (!is_valid_utf8(line)) return invalid_argument("the line is not valid UTF-8");
  Chat next = conversation;
  next.messages.push_back({.role = "user", .content = line});
  TAKT_ASSIGN_OR_RETURN(std::string answer, stream_answer(options, next));
  next.messages.push_back({.role = "assistant", .content = std::move(answer)});
  conversation = std::move(next);
  return {};
}

Status chat(const ClientOptions& options, const std::optional<std::string>& system) {
  if (system && !is_valid_utf8(*system)) return invalid_argument("--system is not valid UTF-8");
  Chat opening;
  if (system) opening.messages.push_back({.role = "system", .content = *system});
  Chat conversation = opening;

  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) std::cerr << "/clear starts over. /exit or Ctrl-D leaves.\n";
  while (true) {
    if (interactive) std::cerr << "\n> ";
    std::string line;
    if (!std::getline(std::cin, line)) return {};
    if (line.ends_with('\r')) line.pop_back();
    if (line == "/exit") return {};
    if (line == "/clear") conversation = opening;
    if (line == "/clear" || line.empty()) continue;

    Status status = take_turn(options, line, conversation);
    if (status.ok()) continue;
    // Someone at a terminal can try again, and would not want to lose the conversation.
    if (!interactive) return status;
    std::cerr << "takt: " << status.message() << '\n';
  }
}

}  // namespace

Command chat_command() {
  const auto client = std::make_shared<ClientOptions>();
  const auto system = std::make_shared<std::optional<std::string>>();
  std::vector<Option> options = client_options(*client);
  options.push_back(text_option("--system", "TEXT", "The system message", *system));
  return {.name = "chat",
          .summary = "Talk to a server's model, a line a turn",
          .options = std::move(options),
          .run = [=](const SettingSources&) { return chat(*client, *system); }};
}

}  // namespace takt
