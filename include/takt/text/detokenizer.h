#pragma once

#include <string>

#include "takt/core/ids.h"
#include "takt/text/tokenizer.h"

namespace takt {

// Decodes one stream a token at a time, skipping special tokens. Each piece is valid UTF-8, and the
// pieces joined equal Tokenizer::decode(). The tokenizer must outlive it.
class Detokenizer {
 public:
  explicit Detokenizer(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  // The characters that this token completes, which may be none.
  std::string push(TokenId token);

  // A replacement character if the stream ended inside a character.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  std::string partial_;  // the start of a character: at most 3 bytes
};

}  // namespace takt
