#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace takt {

// Follows one JSON object that may be a tool call, a byte at a time. It reads the object's keys,
// and of their values only finds the end: a model's arguments reach the client as written.
class CallScanner {
 public:
  enum class Step : uint8_t {
    kSyntax,    // the byte is part of the object
    kArgument,  // and of its arguments
    kEnd,       // the byte closes the object
    kRejected,  // no call goes on with this byte
  };

  // The names must outlive it.
  explicit CallScanner(std::span<const std::string> tool_names) : tool_names_(tool_names) {}

  // Nothing may follow kEnd or kRejected.
  Step advance(char byte);

  // Empty until one of the tools has been named.
  const std::string& name() const { return name_; }
  bool has_arguments() const { return has_arguments_; }

 private:
  enum class State : uint8_t { kOpen, kBeforeKey, kKey, kColon, kBeforeValue, kValue, kAfterValue };
  enum class Field : uint8_t { kName, kArguments, kOther };

  Step expect(char byte, char wanted, State next);
  Step end_key();
  Step begin_value(char byte);
  Step continue_value(char byte);
  Step after_value(char byte);
  Step end_value();

  std::span<const std::string> tool_names_;
  State state_ = State::kOpen;
  Field field_ = Field::kOther;
  std::string word_;  // the key or the name being read
  std::string name_;
  bool has_arguments_ = false;
  int32_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

// White space as JSON defines it.
inline bool is_blank(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

}  // namespace takt
