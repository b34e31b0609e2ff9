#include "added_tokens.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "characters.h"
#include "pattern.h"

namespace takt {
namespace {

bool is_space(std::string_view character) {
  static const Pattern space = *Pattern::compile(R"(\s)");
  return space.occurs_in(character);
}

// \w as Unicode Technical Standard 18 defines it.
bool is_word(std::string_view character) {
  static const Pattern word =
      *Pattern::compile(R"(\p{Alphabetic}|\p{M}|\p{Nd}|\p{Pc}|\p{Join_Control})");
  return word.occurs_in(character);
}

size_t skip_space_back(std::string_view text, size_t at, size_t limit) {
  while (at > limit && is_space(character_before(text, at)))
    at -= character_before(text, at).size();
  return at;
}

size_t skip_space(std::string_view text, size_t at) {
  while (is_space(character_at(text, at))) at += character_at(text, at).size();
  return at;
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

// Walks the sorted tokens as a trie: [begin, end) share their first `depth` bytes with the text.
const AddedToken* AddedTokenFinder::longest_prefix_of(std::string_view text,
                                                      size_t max_special_bytes) const {
  const AddedToken* longest = nullptr;
  auto begin = tokens_.begin();
  auto end = tokens_.end();
  for (size_t depth = 0; depth < text.size() && begin != end; ++depth) {
    const auto next_byte = [depth](const AddedToken& token) {
      return depth < token.content.size() ? int{static_cast<uint8_t>(token.content[depth])} : -1;
    };
    const int byte = static_cast<uint8_t>(text[depth]);
    begin = std::ranges::lower_bound(begin, end, byte, {}, next_byte);
    end = std::ranges::upper_bound(begin, end, byte, {}, next_byte);
    if (begin == end || begin->content.size() != depth + 1) continue;
    if (!begin->special || depth < max_special_bytes) longest = &*begin;
  }
  return longest;
}

bool AddedTokenFinder::has_special() const {
  return std::ranges::any_of(tokens_, &AddedToken::special);
}

std::vector<AddedTokenFinder::Piece> AddedTokenFinder::split(
    std::string_view text, std::span<const ByteRange> plain) const {
  std::vector<Piece> pieces;
  size_t taken = 0;
  // Tokens are still looked for inside swallowed white space, as Hugging Face does. Remembering
  // where that space ends keeps a long run of it linear.
  size_t space_end = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = nullptr;
    if (first_bytes_[static_cast<uint8_t>(text[at])]) {
      while (!plain.empty() && plain.front().end <= at) plain = plain.subspan(1);
      const size_t next_plain = plain.empty() ? text.size() : std::max(plain.front().begin, at);
      token = longest_prefix_of(text.substr(at), next_plain - at);
    }
    if (token == nullptr) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += token->content.size();
    if (token->single_word &&
        (is_word(character_before(text, begin)) || is_word(character_at(text, at)))) {
      continue;
    }
    if (token->lstrip) begin = skip_space_back(text, begin, taken);
    pieces.push_back({text.substr(taken, std::max(begin, taken) - taken), token->id});
    if (token->rstrip) space_end = skip_space(text, std::max(at, space_end));
    taken = token->rstrip ? space_end : at;
  }
  pieces.push_back({text.substr(taken), std::nullopt});
  return pieces;
}

}  // namespace takt
