// The input is a line for tokenizer.json, a line for tokenizer_config.json, and a text.

#include <vector>

#include "fuzz.h"
#include "takt/text/detokenizer.h"
#include "takt/text/tokenizer.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

void check_decoding(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens) {
  Detokenizer detokenizer(tokenizer);
  std::string joined;
  for (const TokenId token : tokens) {
    const std::string piece = detokenizer.push(token);
    TAKT_CHECK(is_valid_utf8(piece));
    joined += piece;
  }
  TAKT_CHECK(joined + detokenizer.finish() == tokenizer.decode(tokens, true));
}

void check_encoding(const Tokenizer& tokenizer, std::string_view text,
                    const std::vector<ByteRange>& plain) {
  const Result<std::vector<TokenId>> tokens = tokenizer.encode(text, true, plain);
  if (!tokens.ok()) return;
  for (const TokenId token : *tokens) TAKT_CHECK(token >= 0 && token < tokenizer.size());
  check_decoding(tokenizer, *tokens);
}

}  // namespace

void fuzz(std::string_view input) {
  const ScratchFolder folder;
  folder.write("tokenizer.json", take_until(input, '\n'));
  const std::string_view config = take_until(input, '\n');
  if (!config.empty()) folder.write("tokenizer_config.json", config);
  const auto tokenizer = Tokenizer::load(folder.path() / "tokenizer.json");
  if (!tokenizer.ok()) return;

  const std::string text = to_valid_utf8(input);
  check_encoding(**tokenizer, text, {});
  check_encoding(**tokenizer, text, {{text.size() / 3, text.size() / 2}});
  check_decoding(**tokenizer, {input.begin(), input.end()});
}

}  // namespace takt
