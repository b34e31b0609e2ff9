#include "call_scanner.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace takt {
namespace {

constexpr int32_t kMaxDepth = 128;
constexpr size_t kMaxWordBytes = 1024;

}  // namespace

CallScanner::Step CallScanner::advance(char byte) {
  if (is_blank(byte) && state_ != State::kKey && state_ != State::kValue) return Step::kSyntax;
  switch (state_) {
    case State::kOpen:
      return expect(byte, '{', State::kBeforeKey);
    case State::kBeforeKey:
      word_.clear();
      return expect(byte, '"', State::kKey);
    case State::kKey:
      if (byte == '"') return end_key();
      word_ += byte;
      return word_.size() <= kMaxWordBytes ? Step::kSyntax : Step::kRejected;
    case State::kColon:
      return expect(byte, ':', State::kBeforeValue);
    case State::kBeforeValue:
      return begin_value(byte);
    case State::kValue:
      return continue_value(byte);
    case State::kAfterValue:
      break;
  }
  return after_value(byte);
}

CallScanner::Step CallScanner::expect(char byte, char wanted, State next) {
  state_ = next;
  return byte == wanted ? Step::kSyntax : Step::kRejected;
}

// Few other keys may come first, so that an answer that is merely JSON is not held back.
CallScanner::Step CallScanner::end_key() {
  state_ = State::kColon;
  if (word_ == "name" && name_.empty()) {
    field_ = Field::kName;
  } else if ((word_ == "arguments" || word_ == "parameters") && !has_arguments_) {
    field_ = Field::kArguments;
  } else if (word_ == "type" || word_ == "id" || (!name_.empty() && has_arguments_)) {
    field_ = Field::kOther;
  } else {
    return Step::kRejected;
  }
  return Step::kSyntax;
}

CallScanner::Step CallScanner::begin_value(char byte) {
  if (field_ == Field::kName && byte != '"') return Step::kRejected;
  if (field_ == Field::kArguments && byte != '{') return Step::kRejected;
  has_arguments_ = has_arguments_ || field_ == Field::kArguments;
  word_.clear();
  state_ = State::kValue;
  return continue_value(byte);
}

CallScanner::Step CallScanner::continue_value(char byte) {
  if (in_string_) {
    in_string_ = escaped_ || byte != '"';
    escaped_ = !escaped_ && byte == '\\';
    if (!in_string_ && depth_ == 0) return end_value();
    if (field_ == Field::kName) word_ += byte;
    if (word_.size() > kMaxWordBytes) return Step::kRejected;
  } else if (depth_ == 0 && (byte == ',' || byte == '}')) {  // ends a number or a literal
    return after_value(byte);
  } else if (byte == '"') {
    in_string_ = true;
  } else if (byte == '{' || byte == '[') {
    if (++depth_ > kMaxDepth) return Step::kRejected;
  } else if (byte == '}' || byte == ']') {
    if (--depth_ < 0) return Step::kRejected;
    if (depth_ == 0) return end_value();
  } else if (byte == '<') {  // a marker, where the model has left a bracket out
    return Step::kRejected;
  }
  return field_ == Field::kArguments ? Step::kArgument : Step::kSyntax;
}

CallScanner::Step CallScanner::end_value() {
  state_ = State::kAfterValue;
  if (field_ == Field::kName) {
    if (word_.empty() || std::ranges::find(tool_names_, word_) == tool_names_.end()) {
      return Step::kRejected;
    }
    name_ = std::exchange(word_, {});
  }
  return field_ == Field::kArguments ? Step::kArgument : Step::kSyntax;
}

CallScanner::Step CallScanner::after_value(char byte) {
  if (byte == '}') return name_.empty() ? Step::kRejected : Step::kEnd;
  return expect(byte, ',', State::kBeforeKey);
}

}  // namespace takt
