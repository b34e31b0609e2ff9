#include "pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "takt/core/quote.h"

namespace takt {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return {message.begin(), std::ranges::find(message, 0)};
}

bool is_ascii_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// How many bytes at the start of `rest` mean one thing to Oniguruma and another to PCRE2.
size_t ambiguous_prefix(std::string_view rest, bool in_class) {
  constexpr std::string_view kSharedEscapes = "dDfnpPrsStx";
  constexpr std::string_view kSharedGroups = ":=!<>";
  if (rest.size() < 2) return 0;
  if (rest[0] == '\\') {
    const bool shared = kSharedEscapes.find(rest[1]) != std::string_view::npos;
    return is_ascii_alphanumeric(rest[1]) && !shared ? 2 : 0;
  }
  if (in_class) return rest[0] == '[' || rest.starts_with("&&") ? 2 : 0;  // set operations
  if (rest.starts_with("(?") && rest.size() > 2 && !rest.starts_with("(?i:")) {
    return kSharedGroups.find(rest[2]) == std::string_view::npos ? 3 : 0;
  }
  if (rest.starts_with("{,")) return 2;
  if (rest[0] == '{') {  // Oniguruma reads {n,m}+ as two repeats, not as a possessive one
    const size_t close = rest.find_first_not_of("0123456789,", 1);
    if (close != std::string_view::npos && rest.substr(close).starts_with("}+")) return close + 2;
  }
  return 0;
}

Result<std::string> translate(std::string_view pattern) {
  std::string out;
  bool in_class = false;
  while (!pattern.empty()) {
    if (const size_t length = ambiguous_prefix(pattern, in_class); length > 0) {
      return invalid_argument(quote(pattern.substr(0, length)) + " is not supported in a pattern");
    }
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(item.size());
    if (item == "[" || item == "]") in_class = item == "[";
    // PCRE2's own \s also takes U+180E.
    if (item == "\\s") {
      out += "\\p{White_Space}";
    } else if (item == "\\S") {
      out += "\\P{White_Space}";
    } else {
      out += item;
    }
  }
  return out;
}

// The mutable part of a search, one for each thread.
class Matcher {
 public:
  static Matcher& of_this_thread() {
    thread_local Matcher matcher;
    return matcher;
  }

  // PCRE2's result: positive for a match, which span() then gives.
  int find(const pcre2_code* code, std::string_view text, size_t from) {
    // A tokenizer's pattern goes over a run a few times, so PCRE2's fixed default of ten million
    // steps would refuse long honest input.
    const size_t steps = 10'000'000 + (32 * text.size());
    pcre2_set_match_limit(context_.get(), std::min<size_t>(steps, UINT32_MAX));
    const auto match = [&](uint32_t options) {
      // Checking the subject's UTF-8 on each call would be quadratic.
      return pcre2_match(code, units(text), text.size(), from, options | PCRE2_NO_UTF_CHECK,
                         data_.get(), context_.get());
    };
    const int result = match(0);
    // Only a repeated group uses stack for each repeat. The interpreter has the heap for that.
    return result == PCRE2_ERROR_JIT_STACKLIMIT ? match(PCRE2_NO_JIT) : result;
  }

  Pattern::Span span() const {
    const size_t* ends = pcre2_get_ovector_pointer(data_.get());
    return {ends[0], ends[1], true};
  }

 private:
  Matcher() {
    constexpr uint32_t kMaxHeapKibibytes = 256 * 1024;
    TAKT_CHECK(data_ && context_);
    pcre2_set_heap_limit(context_.get(), kMaxHeapKibibytes);
  }

  Owned<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
};

size_t next_character(std::string_view text, size_t at) {
  ++at;
  while (at < text.size() && (static_cast<uint8_t>(text[at]) & 0xc0) == 0x80) ++at;
  return at;
}

}  // namespace

struct Pattern::Code {
  Owned<pcre2_code> code;

  static Result<Pattern> compile(std::string_view pattern, uint32_t options) {
    int error = 0;
    size_t offset = 0;
    Owned<pcre2_code> code(
        pcre2_compile(units(pattern), pattern.size(), options, &error, &offset, nullptr),
        pcre2_code_free);
    if (!code) return invalid_argument("bad pattern: " + describe(error));
    // Where executable memory is forbidden this fails, and the interpreter gives the same matches.
    pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
    return Pattern(std::make_shared<const Code>(Code{std::move(code)}));
  }
};

Pattern::Pattern(std::shared_ptr<const Code> code) : code_(std::move(code)) {}

Result<Pattern> Pattern::compile(std::string_view pattern) {
  TAKT_ASSIGN_OR_RETURN(const std::string translated, translate(pattern));
  return Code::compile(translated, PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE);
}

Result<Pattern> Pattern::literal(std::string_view text) {
  return Code::compile(text, PCRE2_UTF | PCRE2_LITERAL);
}

Status Pattern::partition(std::string_view text, std::vector<Span>& spans) const {
  Matcher& matcher = Matcher::of_this_thread();
  spans.clear();
  size_t covered = 0;
  for (size_t from = 0; from < text.size();) {
    const int result = matcher.find(code_->code.get(), text, from);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) {
      return invalid_argument("the tokenizer's pattern cannot split this text: " +
                              describe(result));
    }
    const Span match = matcher.span();
    const bool empty = match.begin == match.end;
    from = empty ? next_character(text, match.end) : match.end;
    if (empty && match.end == covered && !spans.empty()) continue;  // it touches the last match
    if (match.begin > covered) spans.push_back({covered, match.begin, false});
    spans.push_back(match);
    covered = match.end;
  }
  if (covered < text.size()) spans.push_back({covered, text.size(), false});
  return {};
}

bool Pattern::occurs_in(std::string_view text) const {
  return !text.empty() && Matcher::of_this_thread().find(code_->code.get(), text, 0) >= 0;
}

}  // namespace takt
