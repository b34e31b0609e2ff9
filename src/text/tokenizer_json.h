#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "added_tokens.h"
#include "pre_tokenizer.h"
#include "takt/core/ids.h"
#include "takt/core/status.h"

namespace takt {

// Tokens are in the file's own spelling.
struct BpeSpec {
  std::vector<std::pair<std::string, TokenId>> vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;  // in order of rank
  std::optional<std::string> unknown;
  bool fuse_unknown = false;
  bool ignore_merges = false;  // a word that is in the vocabulary is taken whole
};

// What tokenizer.json says, stage by stage.
struct TokenizerSpec {
  std::vector<AddedToken> added_tokens;  // without their ids
  bool nfc = false;
  PreTokenizer pre_tokenizer;
  BpeSpec bpe;
  std::vector<TokenId> prefix;  // the post-processor's special tokens
  std::vector<TokenId> suffix;
};

Result<TokenizerSpec> read_tokenizer_json(const std::filesystem::path& path);

}  // namespace takt
