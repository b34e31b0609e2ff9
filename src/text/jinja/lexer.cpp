#include "lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "takt/core/quote.h"

namespace takt::jinja {
namespace {

bool is_decimal(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return is_decimal(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z'); }

// Every line ending becomes \n, and one at the very end is dropped.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() && {
    while (!rest().empty()) {
      const size_t tag = find_tag();
      read_data(tag);
      if (tag == source_.size()) break;
      const char type = peek(1);
      advance(peek(2) == '-' || peek(2) == '+' ? 3 : 2);
      if (type == '#') {
        skip_comment();
      } else if (type == '{') {
        read_tag("{{", "}}");
      } else if (const size_t end = match_word_tag(at_, "raw"); end != kNotFound) {
        read_raw(end);
      } else {
        read_tag("{%", "%}");
      }
    }
    add(Token::Type::kEnd, "");
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }
  char peek(size_t ahead = 0) const { return ahead < rest().size() ? rest()[ahead] : '\0'; }

  void advance(size_t bytes) {
    const std::string_view passed = rest().substr(0, bytes);
    line_ += static_cast<int>(std::count(passed.begin(), passed.end(), '\n'));
    at_ += passed.size();
  }

  bool accept(std::string_view text) {
    if (!rest().starts_with(text)) return false;
    advance(text.size());
    return true;
  }

  size_t after_space(size_t from) const {
    return source_.size() - strip(source_.substr(from), Side::kLeft).size();
  }

  void skip_space() { advance(after_space(at_) - at_); }

  void add(Token::Type type, std::string_view spelling, Value value = {}) {
    tokens_.push_back({type, line_, std::string(spelling), std::move(value)});
  }

  size_t find_tag() const {
    for (size_t at = at_; at + 1 < source_.size(); ++at) {
      const char next = source_[at + 1];
      if (source_[at] == '{' && (next == '{' || next == '%' || next == '#')) return at;
    }
    return source_.size();
  }

  // Reads the text before the tag at `tag`, less the white space that the tag removes.
  void read_data(size_t tag) {
    std::string_view data = source_.substr(at_, tag - at_);
    const std::string_view opening = source_.substr(tag, 3);
    if (opening.size() == 3 && opening[2] == '-') {
      data = strip(data, Side::kRight);
    } else if (!opening.empty() && opening[1] != '{' && !opening.ends_with('+')) {
      const size_t line = data.rfind('\n') + 1;  // 0 if there is none
      const bool starts_line = line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && strip(data.substr(line), Side::kLeft).empty()) data = data.substr(0, line);
    }
    if (!data.empty()) add(Token::Type::kData, "", Value::string(data));
    advance(tag - at_);
  }

  // Reads the end of a tag if it is next, and the white space that it removes.
  bool accept_closing(std::string_view closing) {
    const bool block = closing != "}}";
    const char sign = peek() == '-' || (block && peek() == '+') ? peek() : '\0';
    const size_t sign_size = sign == '\0' ? 0 : 1;
    if (!rest().substr(sign_size).starts_with(closing)) return false;
    advance(sign_size + closing.size());
    if (sign == '-') skip_space();
    if (sign == '\0' && block) accept("\n");
    return true;
  }

  void skip_comment() {
    const int line = line_;
    while (!accept_closing("#}")) {
      if (rest().empty()) fail("the comment is never closed", line);
      advance(1);
    }
  }

  // Where the closing sign starts, if the tag from `from` on holds only `word`.
  size_t match_word_tag(size_t from, std::string_view word) const {
    from = after_space(from);
    if (!source_.substr(from).starts_with(word)) return kNotFound;
    from = after_space(from + word.size());
    const std::string_view end = source_.substr(from);
    return end.starts_with("%}") || end.starts_with("-%}") || end.starts_with("+%}") ? from
                                                                                     : kNotFound;
  }

  void read_raw(size_t closing) {
    advance(closing - at_);
    if (!accept("%}")) accept_closing("%}");  // trim_blocks spares this one tag
    for (size_t tag = at_; (tag = source_.find("{%", tag)) != kNotFound; tag += 2) {
      const std::string_view sign = source_.substr(tag + 2, 1);
      const size_t end = match_word_tag(tag + (sign == "-" || sign == "+" ? 3 : 2), "endraw");
      if (end == kNotFound) continue;
      read_data(tag);
      advance(end - at_);
      accept_closing("%}");
      return;
    }
    fail("expected \"endraw\"", line_);
  }

  void read_tag(std::string_view opening, std::string_view closing) {
    const int opened = line_;
    add(Token::Type::kSign, opening);
    // Inside brackets, }} closes two dicts. The parser checks that the brackets match.
    for (int brackets = 0;;) {
      skip_space();
      if (rest().empty()) fail("the tag is never closed", opened);
      if (const int line = line_; brackets <= 0 && accept_closing(closing)) {
        tokens_.push_back({Token::Type::kSign, line, std::string(closing), {}});
        return;
      }
      if (peek() == '(' || peek() == '[' || peek() == '{') ++brackets;
      if (peek() == ')' || peek() == ']' || peek() == '}') --brackets;
      read_token();
    }
  }

  void read_token() {
    if (is_decimal(peek())) return read_number();
    if (peek() == '"' || peek() == '\'') return read_string();
    size_t size = 0;
    while (is_word(peek(size))) ++size;
    if (size > 0) {
      add(Token::Type::kWord, rest().substr(0, size));
      return advance(size);
    }
    constexpr std::array<std::string_view, 6> kPairs = {"//", "**", "==", "!=", "<=", ">="};
    size = std::count(kPairs.begin(), kPairs.end(), rest().substr(0, 2)) != 0 ? 2 : 1;
    if (size == 1 && std::string_view("+-*/%~[](){}<>=.:|,").find(peek()) == kNotFound) {
      fail("unexpected character " + quote(rest().substr(0, character_at(rest(), 0).size)), line_);
    }
    add(Token::Type::kSign, rest().substr(0, size));
    advance(size);
  }

  void read_digits(std::string& digits) {
    for (; is_decimal(peek()) || (peek() == '_' && is_decimal(peek(1))); advance(1)) {
      if (peek() != '_') digits += peek();
    }
  }

  void read_number() {
    const bool is_index = source_[at_ - 1] == '.';  // as in rows.0.1
    std::string digits;
    read_digits(digits);
    const size_t whole = digits.size();
    if (!is_index && peek() == '.' && is_decimal(peek(1))) {
      digits += '.';
      advance(1);
      read_digits(digits);
    }
    const size_t marker = peek(1) == '-' || peek(1) == '+' ? 2 : 1;
    if (!is_index && (peek() == 'e' || peek() == 'E') && is_decimal(peek(marker))) {
      digits += rest().substr(0, marker);
      advance(marker);
      read_digits(digits);
    }
    add(Token::Type::kLiteral, "",
        digits.size() == whole ? to_number<int64_t>(digits) : to_number<double>(digits));
  }

  template <typename Number>
  Value to_number(std::string_view digits) const {
    Number number{};
    if (std::from_chars(digits.begin(), digits.end(), number).ec != std::errc()) {
      fail("the number " + quote(digits) + " is out of range", line_);
    }
    return number;
  }

  void read_string() {
    const int line = line_;
    const std::string_view delimiter = rest().substr(0, 1);
    std::string bytes;
    for (advance(1); !accept(delimiter);) {
      if (rest().empty()) fail("the string is never closed", line);
      if (accept("\\")) {
        bytes += read_escape();
      } else {
        bytes += peek();
        advance(1);
      }
    }
    add(Token::Type::kLiteral, "", Value::string(bytes));
  }

  // Python's escapes. After an unknown one the backslash stays.
  std::string read_escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t index = kLetters.find(peek()); index != kNotFound) {
      advance(1);
      return {kMeanings[index]};
    }
    if (accept("\n")) return "";
    if (peek() >= '0' && peek() <= '7') return read_code(8, 1, 3);
    if (accept("x")) return read_code(16, 2, 2);
    if (accept("u")) return read_code(16, 4, 4);
    if (accept("U")) return read_code(16, 8, 8);
    if (peek() == 'N') fail("\\N escapes are not supported", line_);
    return "\\";
  }

  std::string read_code(int base, size_t fewest, size_t most) {
    const std::string_view digits = rest().substr(0, most);
    uint32_t code = 0;
    const size_t size =
        std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
    if (size < fewest || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail("invalid escape in a string", line_);
    }
    advance(size);
    return to_utf8(code);
  }

  std::string_view source_;
  size_t at_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) {
  const std::string text = normalize_lines(source);
  return Lexer(text).run();
}

}  // namespace takt::jinja
