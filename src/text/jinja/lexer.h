#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "value.h"

namespace takt::jinja {

struct Token {
  enum class Type : uint8_t {
    kData,  // text outside tags, with its white space already controlled
    kWord,  // a name or a keyword
    kSign,  // an operator, a bracket, or one of {{ }} {% %}
    kLiteral,
    kEnd,
  };

  Type type;
  int line;
  std::string spelling;  // of a word or a sign
  Value value;           // of data or a literal
};

// Reads valid UTF-8 as Jinja does with trim_blocks and lstrip_blocks. The last token is kEnd.
std::vector<Token> lex(std::string_view source);

}  // namespace takt::jinja
