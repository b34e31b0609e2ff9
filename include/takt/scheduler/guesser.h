#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "takt/core/ids.h"

namespace takt {

// Guesses how a text goes on: as it did where its last few tokens stood before. It scores itself on
// every token that it is shown, so it learns how far to trust a match without a guess being run.
class Guesser {
 public:
  // `text` must extend that of the last call.
  void follow(std::span<const TokenId> text);

  // The chance that guess `index` is right, if those before it are. 0 without a match.
  double chance(int32_t index) const;

  // Needs a match, in the text last followed.
  std::vector<TokenId> guess(std::span<const TokenId> text, int32_t count) const;

 private:
  void search(std::span<const TokenId> text);

  int32_t seen_ = 0;
  int32_t source_ = 0;   // of the first guess
  int32_t matched_ = 0;  // tokens before `source_` that equal the last ones seen
  // How often the next token has agreed, after matches of 2 or 3 tokens, up to 7, and more.
  std::array<double, 3> hit_rates_ = {0.3, 0.55, 0.8};
};

}  // namespace takt
