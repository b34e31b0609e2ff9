#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "takt/core/status.h"

namespace takt {

// A pattern of tokenizer.json, run by PCRE2. Threads may share one. Subjects are valid UTF-8.
class Pattern {
 public:
  struct Span {
    size_t begin;
    size_t end;
    bool matched;
  };

  // Patterns are written for Oniguruma. What PCRE2 would read differently is rewritten or refused.
  static Result<Pattern> compile(std::string_view pattern);
  static Result<Pattern> literal(std::string_view text);

  // Sets `spans` to the matches and the gaps between them, in order. Fails only when the pattern
  // backtracks beyond any sensible bound.
  Status partition(std::string_view text, std::vector<Span>& spans) const;

  bool occurs_in(std::string_view text) const;

 private:
  struct Code;

  explicit Pattern(std::shared_ptr<const Code> code);

  std::shared_ptr<const Code> code_;
};

}  // namespace takt
