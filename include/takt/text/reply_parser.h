#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace takt {

// How a model writes a call to a tool.
enum class ToolFormat : uint8_t {
  kNone,
  kHermes,  // <tool_call>{"name": ..., "arguments": {...}}</tool_call>, as Qwen does
  kLlama3,  // {"name": ..., "parameters": {...}}, first in the answer or after <|python_tag|>
};

// The format that a chat template teaches its model.
ToolFormat detect_tool_format(std::string_view template_source);

struct ReplyFormat {
  ToolFormat tools = ToolFormat::kNone;
  std::vector<std::string> tool_names;  // a call to any other name stays text
  bool reasoning = false;               // the answer may open with <think>
  bool starts_in_reasoning = false;     // the prompt has already opened it
};

struct ToolCallDelta {
  int32_t index = 0;
  std::string name;       // in the first delta of a call only
  std::string arguments;  // the next piece of the JSON text
};

// Every string is valid UTF-8. A call appears at most once in tool_calls.
struct ReplyDelta {
  std::string text;
  std::string reasoning;
  std::vector<ToolCallDelta> tool_calls;
};

// Divides a chat answer into reasoning, text and tool calls as it arrives, in linear time. The
// deltas joined do not depend on where the pieces are divided.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  ReplyDelta push(std::string_view piece);

  // What is still held back. Nothing may be pushed afterwards.
  ReplyDelta finish();

  bool called_tools() const;

 private:
  class Machine;

  std::unique_ptr<Machine> machine_;
};

}  // namespace takt
