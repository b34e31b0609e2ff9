#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace takt {

inline bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xc0) == 0x80; }

// The text is valid UTF-8. Both are empty at the text's edge.
inline std::string_view character_before(std::string_view text, size_t at) {
  if (at == 0) return {};
  size_t begin = at - 1;
  while (is_continuation(text[begin])) --begin;
  return text.substr(begin, at - begin);
}

inline std::string_view character_at(std::string_view text, size_t at) {
  size_t end = at + 1;
  while (end < text.size() && is_continuation(text[end])) ++end;
  return text.substr(at, end - at);
}

}  // namespace takt
