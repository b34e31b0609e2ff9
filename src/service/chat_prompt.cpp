#include "takt/service/chat_prompt.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "takt/core/quote.h"
#include "takt/service/json.h"

namespace takt {
namespace {

constexpr size_t kMaxMessages = 16384;
constexpr size_t kMaxTools = 1024;
constexpr size_t kMaxToolNameBytes = 256;

std::string indexed(const std::string& name, size_t index) {
  return name + "[" + std::to_string(index) + "]";
}

Result<Json> parse_object(const std::string& field, std::string_view text) {
  Result<Json> value = parse_json(text);
  if (!value.ok()) return value.status().within(field);
  if (!value->is_object()) return invalid_argument(field + " must be a JSON object");
  return value;
}

Json function_entry(Json function) {
  Json entry = {{"type", "function"}, {"function", nullptr}};
  entry["function"] = std::move(function);
  return entry;
}

// Templates index the arguments, so they get them parsed. Those that a model broke off or got wrong
// stay text, so that the conversation can go on.
Result<Json> call_to_json(const ToolCall& call, const std::string& field) {
  if (call.name.empty()) return invalid_argument(field + " needs a name");
  Json function = {{"name", call.name}, {"arguments", Json::object()}};
  if (!call.arguments.empty()) {
    Result<Json> parsed = parse_object(field, call.arguments);
    function["arguments"] = parsed.ok() ? *std::move(parsed) : Json(call.arguments);
  }
  Json entry = function_entry(std::move(function));
  entry["id"] = call.id;
  return entry;
}

Result<Json> message_to_json(const Message& message, const std::string& field) {
  // Some templates make a special token out of the role, so it cannot be free text.
  constexpr std::array kRoles = {"system", "developer", "user", "assistant", "tool"};
  if (std::ranges::find(kRoles, message.role) == kRoles.end()) {
    return invalid_argument(field +
                            ".role must be system, developer, user, assistant or tool, not " +
                            quote(message.role));
  }
  Json out = {{"role", message.role == "developer" ? "system" : message.role},
              {"content", message.content}};
  if (message.name) out["name"] = *message.name;
  if (message.reasoning) out["reasoning_content"] = *message.reasoning;
  if (message.tool_call_id) out["tool_call_id"] = *message.tool_call_id;
  for (size_t i = 0; i < message.tool_calls.size(); ++i) {
    TAKT_ASSIGN_OR_RETURN(Json call,
                          call_to_json(message.tool_calls[i], indexed(field + ".tool_calls", i)));
    out["tool_calls"].push_back(std::move(call));
  }
  return out;
}

Result<Json> tool_to_json(const Tool& tool, const std::string& field) {
  if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes) {
    return invalid_argument(field + " needs a name of 1 to " + std::to_string(kMaxToolNameBytes) +
                            " bytes");
  }
  Json function = {{"name", tool.name}};
  if (tool.description) function["description"] = *tool.description;
  if (tool.parameters) {
    TAKT_ASSIGN_OR_RETURN(function["parameters"],
                          parse_object(field + ".parameters", *tool.parameters));
  }
  return function_entry(std::move(function));
}

// Joined as text, so that the limits on one parsed value also bound the memory for all of them.
template <typename Item>
Result<std::string> list_to_json(const std::string& field, const std::vector<Item>& items,
                                 size_t limit,
                                 Result<Json> (*convert)(const Item&, const std::string&)) {
  if (items.size() > limit) {
    return invalid_argument(field + " has " + std::to_string(items.size()) +
                            " entries; the limit is " + std::to_string(limit));
  }
  std::string text = "[";
  for (size_t i = 0; i < items.size(); ++i) {
    TAKT_ASSIGN_OR_RETURN(const Json item, convert(items[i], indexed(field, i)));
    if (i > 0) text += ',';
    text += item.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  return text + "]";
}

bool offers_tools(const Chat& chat) { return !chat.tools.empty() && chat.tool_choice != "none"; }

}  // namespace

Result<std::vector<TokenId>> encode_chat(const Chat& chat, const ServedModel& model) {
  if (model.chat_template == nullptr) {
    return invalid_argument("messages: " + model.chat_fault +
                            "; send a prompt, or set the server's chat-template");
  }
  if (chat.messages.empty()) return invalid_argument("messages is empty");
  if (chat.tool_choice && chat.tool_choice != "auto" && chat.tool_choice != "none") {
    return invalid_argument("tool_choice " + quote(*chat.tool_choice) +
                            " is not supported; use auto or none");
  }
  ChatInput input{
      .add_generation_prompt = chat.add_generation_prompt.value_or(!chat.continue_final_message),
      .continue_final_message = chat.continue_final_message};
  TAKT_ASSIGN_OR_RETURN(input.messages_json,
                        list_to_json("messages", chat.messages, kMaxMessages, message_to_json));
  if (offers_tools(chat)) {
    TAKT_ASSIGN_OR_RETURN(input.tools_json,
                          list_to_json("tools", chat.tools, kMaxTools, tool_to_json));
  }
  if (chat.chat_template_kwargs) {
    TAKT_RETURN_IF_ERROR(parse_object("chat_template_kwargs", *chat.chat_template_kwargs).status());
    input.kwargs_json = *chat.chat_template_kwargs;
  }
  return model.chat_template->encode(input, *model.tokenizer);
}

Result<ReplyFormat> reply_format(const Chat& chat, std::span<const TokenId> prompt,
                                 const ServedModel& model) {
  ReplyFormat format{.tools = ToolFormat::kNone};
  // Some templates open the reasoning themselves, as the prompt's last few tokens.
  std::string tail =
      model.tokenizer->decode(prompt.last(std::min<size_t>(prompt.size(), 12)), false);
  tail.erase(tail.find_last_not_of(" \n") + 1);
  format.starts_in_reasoning = tail.ends_with("<think>");
  if (chat.continue_final_message) {
    const std::string& begun = chat.messages.back().content;
    format.starts_in_reasoning =
        begun.starts_with("<think>") && begun.find("</think>") == std::string::npos;
  }
  format.reasoning = true;
  if (!offers_tools(chat)) return format;

  format.tools = detect_tool_format(model.chat_template->source());
  if (format.tools == ToolFormat::kNone) {
    return invalid_argument(
        "tools: this model's chat template does not call tools in the Hermes or Llama 3 format");
  }
  for (const Tool& tool : chat.tools) format.tool_names.push_back(tool.name);
  return format;
}

}  // namespace takt
