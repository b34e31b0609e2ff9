#include "bpe.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "characters.h"
#include "takt/core/quote.h"

namespace takt {
namespace {

// Printable Latin-1 bytes spell themselves. The other 68 take U+0100 onwards, in order.
struct Alphabet {
  std::array<uint16_t, 256> character{};
  std::array<int16_t, 256 + 68> byte{};  // -1 for a character that spells none

  constexpr Alphabet() {
    byte.fill(-1);
    uint16_t spare = 0x100;
    for (uint16_t b = 0; b < 256; ++b) {
      const bool printable = (b >= 0x21 && b <= 0x7e) || (b >= 0xa1 && b != 0xad);
      character[b] = printable ? b : spare++;
      byte[character[b]] = static_cast<int16_t>(b);
    }
  }
};

constexpr Alphabet kAlphabet;

uint64_t pack(uint32_t high, uint32_t low) { return (uint64_t{high} << 32) | low; }

// Its one to four bytes as a number.
uint32_t key_of(std::string_view character) {
  uint32_t key = 0;
  for (const char byte : character) key = (key << 8) | static_cast<uint8_t>(byte);
  return key;
}

constexpr auto kLater = [](const auto& a, const auto& b) { return a.order > b.order; };

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    const uint16_t character = kAlphabet.character[static_cast<uint8_t>(byte)];
    if (character < 0x80) {
      spelling += byte;
    } else {
      spelling += static_cast<char>(0xc0 | (character >> 6));
      spelling += static_cast<char>(0x80 | (character & 0x3f));
    }
  }
  return spelling;
}

std::string unspell_bytes(std::string_view spelling) {
  std::string bytes;
  for (size_t i = 0; i < spelling.size(); ++i) {
    size_t character = static_cast<uint8_t>(spelling[i]);
    if (character >= 0xe0) return std::string(spelling);
    if (character >= 0xc0 && ++i < spelling.size()) {
      character = ((character & 0x1f) << 6) | (static_cast<uint8_t>(spelling[i]) & 0x3f);
    }
    if (character >= kAlphabet.byte.size() || kAlphabet.byte[character] < 0) {
      return std::string(spelling);
    }
    bytes += static_cast<char>(kAlphabet.byte[character]);
  }
  return bytes;
}

Result<Bpe> Bpe::create(const BpeSpec& spec) {
  Bpe bpe;
  bpe.byte_level_ = spec.byte_level;
  bpe.fuse_unknown_ = spec.fuse_unknown;
  bpe.ignore_merges_ = spec.ignore_merges;
  bpe.ids_.reserve(spec.vocabulary.size());
  for (const auto& [spelling, id] : spec.vocabulary) {
    if (!bpe.ids_.emplace(spelling, id).second) {
      return invalid_argument("vocab: " + quote(spelling) + " is listed twice");
    }
  }
  bpe.list_first_symbols(spec.byte_fallback);
  if (spec.unknown) {
    bpe.unknown_ = bpe.find(*spec.unknown).value_or(kNone);
    // Files name an unknown token that they lack, which is harmless while every byte has its own.
    if (bpe.unknown_ == kNone && std::ranges::count(bpe.byte_tokens_, kNone) > 0) {
      return invalid_argument("unk_token: " + quote(*spec.unknown) + " is not in the vocabulary");
    }
  }
  bpe.merges_.reserve(spec.merges.size());
  uint32_t rank = 0;
  for (const auto& [left, right] : spec.merges) {
    TAKT_RETURN_IF_ERROR(bpe.add_merge(left, right, rank++));
  }
  return bpe;
}

void Bpe::list_first_symbols(bool byte_fallback) {
  constexpr std::string_view kHex = "0123456789ABCDEF";
  for (size_t byte = 0; byte < 256; ++byte) {
    const std::string spelling =
        byte_level_ ? spell_bytes(std::string(1, static_cast<char>(byte)))
                    : std::string{'<', '0', 'x', kHex[byte / 16], kHex[byte % 16], '>'};
    byte_tokens_[byte] = byte_level_ || byte_fallback ? find(spelling).value_or(kNone) : kNone;
  }
  if (byte_level_) return;
  for (const auto& [spelling, id] : ids_) {
    if (!spelling.empty() && character_at(spelling, 0) == spelling)
      character_tokens_[key_of(spelling)] = id;
  }
}

Status Bpe::add_merge(const std::string& left, const std::string& right, uint32_t rank) {
  const std::optional<TokenId> left_id = find(left);
  const std::optional<TokenId> right_id = find(right);
  const std::optional<TokenId> merged = find(left + right);
  if (!left_id || !right_id || !merged || left.empty() || right.empty()) {
    return invalid_argument("merges: " + quote(left) + " with " + quote(right) +
                            " needs a token that is not in the vocabulary");
  }
  merges_[pack(*left_id, *right_id)] = {rank, *merged};
  if (byte_level_) {
    const auto last = static_cast<uint8_t>(unspell_bytes(left).back());
    const auto first = static_cast<uint8_t>(unspell_bytes(right).front());
    joinable_[last].set(first);
  } else {
    joinable_characters_.insert(
        pack(key_of(character_before(left, left.size())), key_of(character_at(right, 0))));
  }
  return {};
}

std::optional<TokenId> Bpe::find(const std::string& spelling) const {
  const auto found = ids_.find(spelling);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

void Bpe::mark_special(TokenId token) {
  if (token >= std::ssize(special_)) special_.resize(token + 1);
  special_[token] = true;
}

bool Bpe::may_make(TokenId token, const Workspace& workspace) const {
  return workspace.makes_special_ || token >= std::ssize(special_) || !special_[token];
}

const Bpe::Merge* Bpe::find_merge(TokenId left, TokenId right) const {
  const auto found = merges_.find(pack(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::encode(std::string_view word, Workspace& workspace, std::vector<TokenId>& tokens) const {
  if (ignore_merges_) {
    const std::optional<TokenId> whole = find(byte_level_ ? spell_bytes(word) : std::string(word));
    if (whole && may_make(*whole, workspace)) {
      tokens.push_back(*whole);
      return;
    }
  }
  if (byte_level_) {
    encode_bytes(word, workspace, tokens);
  } else {
    encode_characters(word, workspace, tokens);
  }
  if (!workspace.symbols_.empty()) merge_and_flush(workspace, tokens);
}

void Bpe::encode_bytes(std::string_view word, Workspace& workspace,
                       std::vector<TokenId>& tokens) const {
  int previous_byte = kNone;  // of the last symbol, unless that is the unknown token
  for (const char c : word) {
    const auto byte = static_cast<uint8_t>(c);
    const bool known = byte_tokens_[byte] != kNone;
    const bool after_unknown = previous_byte == kNone && !workspace.symbols_.empty();
    if (!known && (unknown_ == kNone || (fuse_unknown_ && after_unknown))) continue;
    if (known && previous_byte != kNone && !joinable_[previous_byte][byte]) {
      merge_and_flush(workspace, tokens);
    }
    append(known ? byte_tokens_[byte] : unknown_, workspace);
    previous_byte = known ? byte : kNone;
  }
}

void Bpe::encode_characters(std::string_view word, Workspace& workspace,
                            std::vector<TokenId>& tokens) const {
  const auto has_token = [this](char byte) {
    return byte_tokens_[static_cast<uint8_t>(byte)] != kNone;
  };
  constexpr uint32_t kNoCharacter = UINT32_MAX;
  uint32_t previous = kNoCharacter;  // unless the last symbol is one
  // As in Hugging Face, the unknown token waits for the next character that the vocabulary has.
  bool owes_unknown = false;
  while (!word.empty()) {
    const std::string_view character = character_at(word, 0);
    word.remove_prefix(character.size());
    const uint32_t key = key_of(character);
    const auto found = character_tokens_.find(key);
    const bool known = found != character_tokens_.end();
    if (known) {
      if (std::exchange(owes_unknown, false)) append(unknown_, workspace);
      if (previous != kNoCharacter && !joinable_characters_.contains(pack(previous, key))) {
        merge_and_flush(workspace, tokens);
      }
      append(found->second, workspace);
    } else if (std::ranges::all_of(character, has_token)) {
      for (const char byte : character) append(byte_tokens_[static_cast<uint8_t>(byte)], workspace);
    } else if (unknown_ != kNone) {
      if (std::exchange(owes_unknown, true) && !fuse_unknown_) append(unknown_, workspace);
    }
    previous = known ? key : kNoCharacter;
  }
  if (owes_unknown) append(unknown_, workspace);
}

void Bpe::append(TokenId token, Workspace& workspace) {
  const auto index = static_cast<int32_t>(workspace.symbols_.size());
  workspace.symbols_.push_back({token, index - 1, index + 1});
}

void Bpe::propose(int32_t left, Workspace& workspace) const {
  const auto& symbols = workspace.symbols_;
  if (left == kNone || symbols[left].next == kNone) return;
  const Merge* merge = find_merge(symbols[left].token, symbols[symbols[left].next].token);
  if (merge != nullptr && may_make(merge->merged, workspace)) {
    workspace.heap_.push_back({pack(merge->rank, left), merge->merged});
    std::ranges::push_heap(workspace.heap_, kLater);
  }
}

// Applies the merge of lowest rank, leftmost first, until none applies.
void Bpe::merge_and_flush(Workspace& workspace, std::vector<TokenId>& tokens) const {
  auto& symbols = workspace.symbols_;
  auto& heap = workspace.heap_;
  symbols.back().next = kNone;
  for (int32_t i = 0; i < std::ssize(symbols); ++i) propose(i, workspace);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, kLater);
    const auto [order, merged] = heap.back();
    heap.pop_back();
    const auto index = static_cast<int32_t>(order & UINT32_MAX);
    auto& left = symbols[index];
    if (left.token == kNone || left.next == kNone) continue;
    auto& right = symbols[left.next];
    const Merge* merge = find_merge(left.token, right.token);
    if (merge == nullptr || merge->merged != merged) continue;  // a neighbour has changed since
    left.token = merged;
    left.next = right.next;
    right.token = kNone;
    if (left.next != kNone) symbols[left.next].previous = index;
    propose(left.previous, workspace);
    propose(index, workspace);
  }
  for (int32_t i = 0; i != kNone; i = symbols[i].next) tokens.push_back(symbols[i].token);
  symbols.clear();
}

}  // namespace takt
