#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pattern.h"
#include "takt/core/status.h"

namespace takt {

// Divides text at the matches of a pattern.
struct Split {
  // What becomes of a match.
  enum class Behavior : uint8_t {
    kIsolated,
    kRemoved,
    kContiguous,
    kMergedWithPrevious,
    kMergedWithNext,
  };

  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  bool invert = false;  // the gaps count as the matches

  static Split digits(bool individual);
  static Split gpt2_words();
};

// The last step of a pre-tokenizer, ByteLevel or Metaspace, which takes each piece by itself.
struct LastStep {
  // Which pieces are given a space at their start, unless they have one.
  enum class Prepend : uint8_t { kNever, kFirst, kAlways };

  std::string space = " ";  // the character that spaces become
  Prepend prepend = Prepend::kNever;
  std::optional<Split> split;
};

// Divides text into the words that BPE merges within.
struct PreTokenizer {
  std::vector<Split> splits;
  LastStep last;

  // Words are never empty. `first` says that nothing comes before the text, not even a token.
  Status for_each_word(std::string_view text, bool first,
                       const std::function<void(std::string_view)>& visit) const;
};

}  // namespace takt
