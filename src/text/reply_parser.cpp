#include "takt/text/reply_parser.h"

#include <cstddef>
#include <utility>

#include "call_scanner.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

// Each marker has one '<', at its start, so no match begins inside a failed one.
constexpr std::string_view kOpenReasoning = "<think>";
constexpr std::string_view kCloseReasoning = "</think>";
constexpr std::string_view kOpenHermes = "<tool_call>";
constexpr std::string_view kCloseHermes = "</tool_call>";
constexpr std::string_view kOpenLlama = "<|python_tag|>";

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace

ToolFormat detect_tool_format(std::string_view template_source) {
  // Some templates put other things than JSON between the same markers.
  if (contains(template_source, "<function=") || contains(template_source, "<arg_key>")) {
    return ToolFormat::kNone;
  }
  if (contains(template_source, kOpenHermes)) return ToolFormat::kHermes;
  const bool llama3 = contains(template_source, "<|start_header_id|>") &&
                      contains(template_source, "tool_calls") &&
                      contains(template_source, "parameters");
  return llama3 ? ToolFormat::kLlama3 : ToolFormat::kNone;
}

// Takes a byte at a time, which is why the division into pieces cannot matter.
class ReplyParser::Machine {
 public:
  explicit Machine(ReplyFormat format)
      : format_(std::move(format)), in_reasoning_(format_.starts_in_reasoning) {}

  ReplyDelta push(std::string_view piece) {
    partial_ += piece;
    take_partial(partial_.size() - incomplete_utf8_suffix(partial_));
    return std::exchange(delta_, {});
  }

  ReplyDelta finish() {
    take_partial(partial_.size());
    if (call_) end_call(false);
    write(std::exchange(marker_, {}));
    if (!in_reasoning_ && position_ != Position::kAfterCall) delta_.text += blanks_;
    blanks_.clear();
    return std::exchange(delta_, {});
  }

  bool called_tools() const { return calls_ > 0; }

 private:
  // What came last, white space aside.
  enum class Position : uint8_t { kStart, kAfterThinkMarker, kAfterCall, kAfterText };

  // An object that is a call, or may yet be.
  struct Call {
    CallScanner scanner;
    std::string unused;     // what is text after all, should the object break off
    std::string arguments;  // those that came before the name
    bool announced = false;
  };

  void take_partial(size_t bytes) {
    for (const char byte : to_valid_utf8(std::string_view(partial_).substr(0, bytes))) {
      if (!call_ || !continue_call(byte)) take(byte);
    }
    partial_.erase(0, bytes);
  }

  void take(char byte) {
    if (!marker_.empty() && continue_marker(byte)) return;
    if (byte == '<' && continue_marker(byte)) return;
    const bool llama = format_.tools == ToolFormat::kLlama3 && !in_reasoning_;
    if (is_blank(byte)) {
      take_blank(byte);
    } else if (llama && byte == '{' && position_ != Position::kAfterText) {
      begin_call({});
      continue_call(byte);
    } else if (llama && (byte == ';' || byte == ',') && position_ == Position::kAfterCall) {
      blanks_ += byte;
    } else {
      write({&byte, 1});
    }
  }

  // White space beside a marker is layout, so it waits for what follows wherever one may.
  void take_blank(char byte) {
    const bool leading = position_ == Position::kStart && in_reasoning_;
    const bool after_marker = position_ == Position::kAfterThinkMarker && blanks_.empty();
    if (byte == '\n' && (leading || after_marker)) return;
    blanks_ += byte;
    const bool may_think = format_.reasoning && position_ == Position::kStart;
    if (!in_reasoning_ && !may_think && format_.tools == ToolFormat::kNone) write_blanks();
  }

  bool expects(std::string_view marker) const {
    if (marker == kOpenReasoning) {
      return position_ == Position::kStart && (format_.reasoning || in_reasoning_);
    }
    if (marker == kCloseReasoning) return in_reasoning_;
    if (in_reasoning_) return false;
    if (marker == kOpenLlama) return format_.tools == ToolFormat::kLlama3;
    return format_.tools == ToolFormat::kHermes &&
           (marker == kOpenHermes || position_ == Position::kAfterCall);
  }

  // False if the byte continues no marker. What had begun one is then written out.
  bool continue_marker(char byte) {
    marker_ += byte;
    for (const auto marker :
         {kOpenReasoning, kCloseReasoning, kOpenHermes, kCloseHermes, kOpenLlama}) {
      if (!marker.starts_with(marker_) || !expects(marker)) continue;
      if (marker == marker_) end_marker(std::exchange(marker_, {}));
      return true;
    }
    marker_.pop_back();
    write(std::exchange(marker_, {}));
    return false;
  }

  void end_marker(std::string marker) {
    if (marker == kOpenHermes || marker == kOpenLlama) {
      begin_call(std::move(marker));
      return;
    }
    blanks_.clear();
    if (marker == kCloseHermes) return;
    in_reasoning_ = marker == kOpenReasoning;
    position_ = Position::kAfterThinkMarker;
  }

  void write_blanks() {
    (in_reasoning_ ? delta_.reasoning : delta_.text) += blanks_;
    blanks_.clear();
  }

  void write(std::string_view text) {
    if (text.empty()) return;
    write_blanks();
    (in_reasoning_ ? delta_.reasoning : delta_.text) += text;
    position_ = Position::kAfterText;
  }

  void begin_call(std::string marker) {
    call_ = std::make_unique<Call>(CallScanner(format_.tool_names), std::move(marker));
  }

  // False if the byte is no part of the call, which is then over.
  bool continue_call(char byte) {
    using enum CallScanner::Step;
    Call& call = *call_;
    const CallScanner::Step step = call.scanner.advance(byte);
    if (step == kRejected || step == kEnd) {
      end_call(step == kEnd);
      return step == kEnd;
    }
    if (step == kArgument && call.announced) {
      write_argument(byte);
      return true;
    }
    call.unused += byte;
    if (step == kArgument) call.arguments += byte;
    if (!call.announced && !call.scanner.name().empty() && call.scanner.has_arguments()) {
      announce(call);
    }
    return true;
  }

  void announce(Call& call) {
    delta_.tool_calls.push_back({calls_++, call.scanner.name(),
                                 call.scanner.has_arguments() ? std::move(call.arguments) : "{}"});
    call.announced = true;
    call.unused.clear();
    blanks_.clear();
    position_ = Position::kAfterCall;
  }

  void write_argument(char byte) {
    if (delta_.tool_calls.empty()) delta_.tool_calls.push_back({.index = calls_ - 1});
    delta_.tool_calls.back().arguments += byte;
  }

  void end_call(bool closed) {
    const std::unique_ptr<Call> call = std::move(call_);
    if (closed && !call->announced) announce(*call);
    if (closed) return;
    if (call->unused.find_first_not_of(" \n\r\t") != std::string::npos) write(call->unused);
  }

  ReplyFormat format_;
  bool in_reasoning_;
  Position position_ = Position::kStart;
  std::string partial_;  // the start of a character
  std::string blanks_;   // held back, and before marker_
  std::string marker_;   // the start of one
  std::unique_ptr<Call> call_;
  int32_t calls_ = 0;
  ReplyDelta delta_;
};

ReplyParser::ReplyParser(ReplyFormat format)
    : machine_(std::make_unique<Machine>(std::move(format))) {}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyDelta ReplyParser::push(std::string_view piece) { return machine_->push(piece); }

ReplyDelta ReplyParser::finish() { return machine_->finish(); }

bool ReplyParser::called_tools() const { return machine_->called_tools(); }

}  // namespace takt
