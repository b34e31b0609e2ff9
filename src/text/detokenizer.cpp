#include "takt/text/detokenizer.h"

#include <string_view>
#include <utility>

#include "takt/text/utf8.h"

namespace takt {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool continues_text,
                         SpecialTokens special_tokens)
    : tokenizer_(&tokenizer), special_tokens_(special_tokens), at_start_(!continues_text) {}

std::string Detokenizer::push(TokenId token) {
  if (special_tokens_ == SpecialTokens::kSkip && tokenizer_->is_special(token)) return {};
  const std::string_view bytes = tokenizer_->token_bytes(token);
  if (bytes.empty()) return {};
  partial_ += std::exchange(at_start_, false) ? tokenizer_->first_token_bytes(token) : bytes;
  const size_t ready = partial_.size() - incomplete_utf8_suffix(partial_);
  std::string piece = to_valid_utf8(std::string_view(partial_).substr(0, ready));
  partial_.erase(0, ready);
  return piece;
}

std::string Detokenizer::finish() { return to_valid_utf8(std::exchange(partial_, {})); }

}  // namespace takt
