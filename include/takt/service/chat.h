#pragma once

#include <optional>
#include <string>
#include <vector>

// A conversation as the client sent it: nothing is checked yet. The fields are the proto's.
namespace takt {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON
};

struct Message {
  std::string role;
  std::string content;
  std::optional<std::string> name;
  std::optional<std::string> reasoning;
  std::optional<std::string> tool_call_id;
  std::vector<ToolCall> tool_calls;
};

struct Tool {
  std::string name;
  std::optional<std::string> description;
  std::optional<std::string> parameters;  // JSON
};

struct Chat {
  std::vector<Message> messages;
  std::vector<Tool> tools;
  std::optional<std::string> tool_choice;
  bool parallel_tool_calls = true;
  std::optional<std::string> chat_template_kwargs;  // JSON
  std::optional<bool> add_generation_prompt;
  bool continue_final_message = false;
};

}  // namespace takt
