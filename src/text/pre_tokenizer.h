#pragma once

#include <cstdint>
#include <functional>
#include <optional>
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

// Divides text into the words that BPE merges within: any splits, then the ByteLevel step.
struct PreTokenizer {
  std::vector<Split> splits;
  bool add_prefix_space = false;  // to each piece that the splits leave
  std::optional<Split> last_split;

  // Words are never empty.
  Status for_each_word(std::string_view text,
                       const std::function<void(std::string_view)>& visit) const;
};

}  // namespace takt
