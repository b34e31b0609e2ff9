#include "takt/service/generate.h"

namespace takt {
namespace {

int64_t length(const std::optional<std::string>& text) { return text ? std::ssize(*text) : 0; }

int64_t held_bytes(const Chat& chat) {
  int64_t bytes = length(chat.chat_template_kwargs) + length(chat.tool_choice);
  for (const Message& message : chat.messages) {
    bytes += int64_t{sizeof(Message)} + std::ssize(message.role) + std::ssize(message.content) +
             length(message.name) + length(message.reasoning) + length(message.tool_call_id);
    for (const ToolCall& call : message.tool_calls) {
      bytes += int64_t{sizeof(ToolCall)} + std::ssize(call.id) + std::ssize(call.name) +
               std::ssize(call.arguments);
    }
  }
  for (const Tool& tool : chat.tools) {
    bytes += int64_t{sizeof(Tool)} + std::ssize(tool.name) + length(tool.description) +
             length(tool.parameters);
  }
  return bytes;
}

}  // namespace

int64_t held_bytes(const Prompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return std::ssize(*text);
  if (const auto* chat = std::get_if<Chat>(&prompt)) return held_bytes(*chat);
  const auto* ids = std::get_if<std::vector<int64_t>>(&prompt);
  return ids != nullptr ? std::ssize(*ids) * int64_t{sizeof(int64_t)} : 0;
}

std::string_view finish_name(const Finish& finish) {
  if (finish.called_tools) return "tool_calls";
  return finish.reason == FinishReason::kStop ? "stop" : "length";
}

}  // namespace takt
