#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/status.h"

namespace takt {

// The bytes [begin, end) of a text.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

// Turns text into token ids and back, as Hugging Face's `tokenizers` does. It is immutable, so any
// number of threads may share one.
class Tokenizer {
 public:
  // Reads a byte-level or SentencePiece-style BPE tokenizer, and the tokenizer_config.json beside
  // it if there is one. A file with any other component is refused by its name.
  static Result<std::unique_ptr<Tokenizer>> load(const std::filesystem::path& tokenizer_json);

  // The stand-in for a model without a tokenizer: each byte is its own token. So that the output
  // of random weights can be read, every id past 255 decodes to a letter.
  static std::unique_ptr<Tokenizer> bytes();

  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  ~Tokenizer();

  // `add_special_tokens` adds what the post-processor puts around a text, such as BOS. Special
  // tokens spelt out in the text are recognised either way, unless they overlap a range of `plain`:
  // what a client wrote, in order and on character boundaries. Invalid UTF-8 is an error. The
  // result can be empty, since bytes that the vocabulary lacks are dropped.
  Result<std::vector<TokenId>> encode(std::string_view text, bool add_special_tokens,
                                      std::span<const ByteRange> plain = {}) const;

  // Always valid UTF-8, by way of to_valid_utf8().
  std::string decode(std::span<const TokenId> tokens, bool skip_special_tokens) const;

  // May begin or end inside a character. Empty for an id that the tokenizer lacks: models pad
  // their vocabulary.
  std::string_view token_bytes(TokenId token) const;

  // The same for the first token of a text. SentencePiece-style tokenizers put a space before a
  // text, and take it off again here.
  std::string_view first_token_bytes(TokenId token) const;

  bool is_special(TokenId token) const;

  // The added token that tokenizer_config.json names as the end of a sequence.
  std::optional<TokenId> eos_token() const;

  // One past the largest id that encode() can give.
  int32_t size() const;

 private:
  struct Parts;

  explicit Tokenizer(std::unique_ptr<const Parts> parts);

  std::unique_ptr<const Parts> parts_;
};

}  // namespace takt
