#include "ptx/lexer.h"

#include <algorithm>
#include <cctype>

#include "fault.h"

namespace takt::emulator::ptx {
namespace {

bool is_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

size_t word_length(std::string_view rest) {
  size_t length = 0;
  while (length < rest.size()) {
    if (is_word(rest[length])) {
      ++length;
    } else if (rest.substr(length).starts_with("::")) {
      length += 2;
    } else {
      break;
    }
  }
  return length;
}

}  // namespace

Lexer::Lexer(std::string_view text) : text_(text) { advance(); }

std::string_view Lexer::next() {
  if (token_.empty()) unsupported("PTX line ", line_, ": unexpected end of text");
  const std::string_view token = token_;
  advance();
  return token;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) {
    unsupported("PTX line ", line_, ": expected '", token, "' and found '", token_, "'");
  }
}

void Lexer::skip_to(std::string_view token) {
  while (token_ != token) next();
}

void Lexer::skip_line() {
  position_ = std::min(text_.find('\n', position_), text_.size());
  advance();
}

void Lexer::skip_blanks() {
  while (position_ < text_.size()) {
    const std::string_view rest = text_.substr(position_);
    size_t length = 1;
    if (rest.starts_with("//")) {
      length = std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with("/*")) {
      length = std::min(rest.find("*/", 2), rest.size() - 2) + 2;
    } else if (std::isspace(static_cast<unsigned char>(rest[0])) == 0) {
      return;
    }
    line_ += static_cast<int>(std::ranges::count(rest.substr(0, length), '\n'));
    position_ += length;
  }
}

void Lexer::advance() {
  skip_blanks();
  const std::string_view rest = text_.substr(position_);
  const size_t length = rest.starts_with('"') ? rest.find('"', 1) + 1 : word_length(rest);
  token_ = rest.substr(0, std::max<size_t>(length, 1));
  position_ += token_.size();
}

}  // namespace takt::emulator::ptx
