#pragma once

#include <bitset>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/ids.h"

namespace takt {

// A token that is found in the text as a whole, before the text is divided into words.
struct AddedToken {
  std::string content;  // not empty
  TokenId id = 0;
  bool special = false;      // skipped when decoding
  bool normalized = false;   // looked for after normalizing, not before
  bool single_word = false;  // only where no word character touches it
  bool lstrip = false;       // swallows the white space before it
  bool rstrip = false;       // and after it
};

// Finds added tokens: the leftmost, and the longest among those.
class AddedTokenFinder {
 public:
  struct Piece {
    std::string_view text;         // may be empty
    std::optional<TokenId> token;  // follows the text
  };

  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  std::vector<Piece> split(std::string_view text) const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace takt
