#pragma once

#include <cstddef>
#include <string_view>

namespace takt::emulator::ptx {

// Splits PTX into words (dots and "::" included), strings and single punctuation marks.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  // Empty at the end of the text.
  [[nodiscard]] std::string_view peek() const { return token_; }
  [[nodiscard]] int line() const { return line_; }

  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  // Leaves `token` as the next token.
  void skip_to(std::string_view token);
  void skip_line();

 private:
  void advance();
  void skip_blanks();

  std::string_view text_;
  std::string_view token_;
  size_t position_ = 0;
  int line_ = 1;
};

}  // namespace takt::emulator::ptx
