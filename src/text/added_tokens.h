#pragma once

#include <bitset>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/ids.h"
#include "takt/text/tokenizer.h"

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

  // No special token is found where it would overlap a range of `plain`. None of those is empty.
  std::vector<Piece> split(std::string_view text, std::span<const ByteRange> plain) const;

  bool has_special() const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text, size_t max_special_bytes) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace takt
