#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "takt/text/tokenizer.h"

namespace takt {

// Rewrites a text before it is divided into words.
struct Normalizer {
  enum class Kind : uint8_t { kNfc, kPrepend, kReplace };

  struct Step {
    Kind kind;
    std::string from;  // one character each, where the kind has a use for it
    std::string to;
  };

  std::vector<Step> steps;

  // The text is not empty. Each range is rewritten by itself, and moved to where it then lies.
  std::string apply(std::string_view text, std::span<ByteRange> ranges = {}) const;
};

// `from` is not empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace takt
