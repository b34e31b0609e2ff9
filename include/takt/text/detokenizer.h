#pragma once

#include <cstdint>
#include <string>

#include "takt/core/ids.h"
#include "takt/text/tokenizer.h"

namespace takt {

// Decodes one stream a token at a time. Each piece is valid UTF-8. The tokenizer must outlive it.
class Detokenizer {
 public:
  // Keeping them shows a ReplyParser the markers that are special, such as <|python_tag|>. The
  // caller then leaves out the token that ends the answer.
  enum class SpecialTokens : uint8_t { kSkip, kKeep };

  // A stream that `continues_text`, as a completion does its prompt, keeps the space that it starts
  // with. Otherwise the pieces joined equal Tokenizer::decode().
  explicit Detokenizer(const Tokenizer& tokenizer, bool continues_text = false,
                       SpecialTokens special_tokens = SpecialTokens::kSkip);

  // The characters that this token completes, which may be none.
  std::string push(TokenId token);

  // A replacement character if the stream ended inside a character.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  SpecialTokens special_tokens_;
  bool at_start_;
  std::string partial_;  // the start of a character: at most 3 bytes
};

}  // namespace takt
