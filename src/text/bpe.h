#pragma once

#include <array>
#include <bitset>
#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_flat_set.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/status.h"
#include "tokenizer_json.h"

namespace takt {

// tokenizer.json spells each byte of a token as one printable character: a space is "Ġ".
std::string spell_bytes(std::string_view bytes);

// The inverse. A spelling with any other character stands for its own UTF-8.
std::string unspell_bytes(std::string_view spelling);

// Byte-pair encoding of one word at a time.
class Bpe {
 public:
  // Buffers that one caller reuses from word to word.
  class Workspace {
   public:
    explicit Workspace(bool makes_special) : makes_special_(makes_special) {}

   private:
    friend Bpe;

    struct Symbol {
      TokenId token;  // kNone once merged into its left neighbour
      int32_t previous;
      int32_t next;
    };

    struct Candidate {
      uint64_t order;  // the merge's rank, then the left symbol's index
      TokenId merged;
    };

    bool makes_special_;  // whether merges may lead to a special token
    std::vector<Symbol> symbols_;
    std::vector<Candidate> heap_;
  };

  static Result<Bpe> create(const BpeSpec& spec);

  std::optional<TokenId> find(const std::string& spelling) const;

  void mark_special(TokenId token);

  // Appends the word's tokens, in O(n log n). The word is under 2 GiB.
  void encode(std::string_view word, Workspace& workspace, std::vector<TokenId>& tokens) const;

 private:
  static constexpr int32_t kNone = -1;

  struct Merge {
    uint32_t rank;
    TokenId merged;
  };

  Bpe() = default;

  void list_first_symbols(bool byte_fallback);
  Status add_merge(const std::string& left, const std::string& right, uint32_t rank);
  const Merge* find_merge(TokenId left, TokenId right) const;
  bool may_make(TokenId token, const Workspace& workspace) const;
  void encode_bytes(std::string_view word, Workspace& workspace,
                    std::vector<TokenId>& tokens) const;
  void encode_characters(std::string_view word, Workspace& workspace,
                         std::vector<TokenId>& tokens) const;
  static void append(TokenId token, Workspace& workspace);
  void propose(int32_t left, Workspace& workspace) const;
  void merge_and_flush(Workspace& workspace, std::vector<TokenId>& tokens) const;

  boost::unordered_flat_map<std::string, TokenId> ids_;  // by spelling
  boost::unordered_flat_map<uint64_t, Merge> merges_;    // by the pair of ids
  std::array<TokenId, 256> byte_tokens_{};
  boost::unordered_flat_map<uint32_t, TokenId> character_tokens_;  // unless byte-level
  // [a][b]: some merge joins a token that ends in byte a to one that starts with b. No token spans
  // any other pair, so a long word is cut there into parts whose heaps stay in the cache.
  std::array<std::bitset<256>, 256> joinable_;
  boost::unordered_flat_set<uint64_t> joinable_characters_;  // the same, unless byte-level
  std::vector<bool> special_;                                // by id, up to the last special token
  TokenId unknown_ = kNone;
  bool byte_level_ = false;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
};

}  // namespace takt
