#include "takt/text/detokenizer.h"

#include <string_view>
#include <utility>

#include "takt/text/utf8.h"

namespace takt {

std::string Detokenizer::push(TokenId token) {
  if (tokenizer_->is_special(token)) return {};
  partial_ += tokenizer_->token_bytes(token);
  const size_t ready = partial_.size() - incomplete_utf8_suffix(partial_);
  std::string piece = to_valid_utf8(std::string_view(partial_).substr(0, ready));
  partial_.erase(0, ready);
  return piece;
}

std::string Detokenizer::finish() { return to_valid_utf8(std::exchange(partial_, {})); }

}  // namespace takt
