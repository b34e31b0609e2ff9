#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "added_tokens.h"
#include "decoder.h"
#include "normalizer.h"
#include "pre_tokenizer.h"
#include "takt/core/ids.h"
#include "takt/core/status.h"

namespace takt {

// Tokens are in the file's own spelling.
struct BpeSpec {
  std::vector<std::pair<std::string, TokenId>> vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;  // in order of rank
  std::optional<std::string> unknown;
  bool byte_level = false;     // merging starts from bytes, and not from characters
  bool byte_fallback = false;  // a character that the vocabulary lacks becomes <0xE9> and the like
  bool fuse_unknown = false;
  bool ignore_merges = false;  // a word that is in the vocabulary is taken whole
};

// What tokenizer.json says, stage by stage.
struct TokenizerSpec {
  std::vector<AddedToken> added_tokens;  // without their ids
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  BpeSpec bpe;
  std::vector<TokenId> prefix;  // the post-processor's special tokens
  std::vector<TokenId> suffix;
  Decoder decoder;
};

Result<TokenizerSpec> read_tokenizer_json(const std::filesystem::path& path);

// The tokens that go around a text, in place of the post-processor's.
struct TextEnds {
  std::optional<std::string> bos;
  std::optional<std::string> eos;
};

// What tokenizer_config.json adds to tokenizer.json.
struct TokenizerConfig {
  std::optional<TextEnds> ends;
  std::vector<AddedToken> added_tokens;  // in the order of their ids
  std::string eos_token;
};

// The file may be absent.
Result<TokenizerConfig> read_tokenizer_config(const std::filesystem::path& path);

}  // namespace takt
