#include "text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace takt::jinja {
namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

utf8proc_category_t category(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

bool is_line_break(char32_t code) {
  return (code >= 0x0A && code <= 0x0D) || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

// The part of a text that is yet to be split.
struct Rest {
  size_t begin;
  size_t end;

  std::string_view of(const Text& text) const { return text.view().substr(begin, end - begin); }
};

// Moves one side of `rest` inward, past the characters that match.
template <typename Matches>
void skip(std::string_view text, Rest& rest, Side side, const Matches& matches) {
  const size_t before = rest.end - rest.begin;
  while (rest.begin < rest.end) {
    const Character next =
        side == Side::kLeft ? character_at(text, rest.begin) : character_before(text, rest.end);
    if (!matches(next.code)) break;
    if (side == Side::kLeft) {
      rest.begin += next.size;
    } else {
      rest.end -= next.size;
    }
  }
  spend_bytes(4 * (before - (rest.end - rest.begin)));  // decoding is slower than a plain pass
}

Vector<Text> split_words(const Text& text, int64_t limit, Side from) {
  Vector<Text> words;
  Rest rest{0, text.size()};
  for (;; --limit) {
    skip(text.view(), rest, from, is_space);
    if (rest.begin == rest.end) return words;
    const Rest start = rest;
    skip(text.view(), rest, from, [&](char32_t code) { return limit == 0 || !is_space(code); });
    words.push_back(from == Side::kLeft ? text.slice(start.begin, rest.begin)
                                        : text.slice(rest.end, start.end));
  }
}

Vector<Text> split_at(const Text& text, std::string_view separator, int64_t limit, Side from) {
  if (separator.empty()) fail("empty separator");
  Vector<Text> parts;
  Rest rest{0, text.size()};
  for (; limit != 0; --limit) {
    const size_t found =
        from == Side::kLeft ? find(rest.of(text), separator) : rfind(rest.of(text), separator);
    if (found == kNotFound) break;
    const size_t at = rest.begin + found;
    if (from == Side::kLeft) {
      parts.push_back(text.slice(rest.begin, at));
      rest.begin = at + separator.size();
    } else {
      parts.push_back(text.slice(at + separator.size(), rest.end));
      rest.end = at;
    }
  }
  parts.push_back(text.slice(rest.begin, rest.end));
  return parts;
}

bool wants_upper(Case to, std::optional<char32_t> previous) {
  switch (to) {
    case Case::kLower:
      return false;
    case Case::kUpper:
      return true;
    case Case::kCapitalized:
      return !previous;
    case Case::kTitle:
      return !previous || !(is_lower(*previous) || is_upper(*previous));
    case Case::kTitleFilter:
      return !previous || is_space(*previous) ||
             std::u32string_view(U"-({[<").find(*previous) != kNotFound;
  }
  return false;
}

}  // namespace

Text::Text(std::string_view bytes, Origin origin) { append(bytes, origin); }

bool Text::has_client_bytes() const {
  spend_bytes(size());
  return origins_.find(static_cast<char>(Origin::kClient)) != kNotFound;
}

void Text::reserve(size_t size) {
  bytes_.reserve(size);
  origins_.reserve(size);
}

void Text::append(std::string_view bytes, Origin origin) {
  spend_steps(1);  // the bytes are paid for as the strings grow
  bytes_.append(bytes);
  origins_.append(bytes.size(), static_cast<char>(origin));
}

void Text::append(const Text& text, size_t begin, size_t end) {
  spend_steps(1);
  bytes_.append(text.bytes_, begin, end - begin);
  origins_.append(text.origins_, begin, end - begin);
}

Text Text::slice(size_t begin, size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

Character character_at(std::string_view text, size_t offset) {
  const auto first = static_cast<unsigned char>(text[offset]);
  if (first < 0x80) return {first, 1};
  const size_t size = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
  char32_t code = first & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[offset + i] & 0x3F);
  return {code, size};
}

Character character_before(std::string_view text, size_t offset) {
  --offset;
  while (is_continuation(text[offset])) --offset;
  return character_at(text, offset);
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

size_t count_characters(std::string_view text) {
  spend_bytes(text.size());
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

size_t offset_of_character(std::string_view text, size_t index) {
  size_t offset = 0;
  for (; offset < text.size(); ++offset) {
    if (!is_continuation(text[offset]) && index-- == 0) break;
  }
  spend_bytes(offset);
  return offset;
}

bool is_space(char32_t code) {
  return code == ' ' || code == '\t' || code == 0x1F || is_line_break(code) ||
         (code > 0x7F && category(code) == UTF8PROC_CATEGORY_ZS);
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }
bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }
bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }

bool is_printable(char32_t code) {
  // The separators and the control, format, surrogate and private characters are listed last.
  return code == ' ' ||
         (category(code) != UTF8PROC_CATEGORY_CN && category(code) < UTF8PROC_CATEGORY_ZS);
}

size_t find(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size() || part.size() > text.size() - from) return kNotFound;
  if (part.empty()) return from;
  // Unlike string_view::find(), memmem() takes linear time on any input.
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  const size_t at = found == nullptr ? text.size() : static_cast<const char*>(found) - text.data();
  spend_bytes(at - from + part.size());
  return found == nullptr ? kNotFound : at;
}

size_t rfind(std::string_view text, std::string_view part) {
  if (part.size() > text.size()) return kNotFound;
  if (part.empty()) return text.size();
  size_t at = text.size() - part.size();
  for (; at != kNotFound; --at) {
    if (text[at] != part[0]) continue;
    spend_bytes(part.size());
    if (text.substr(at).starts_with(part)) break;
  }
  spend_bytes(at == kNotFound ? text.size() : text.size() - at);
  return at;
}

std::string_view strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  const auto matches = [&](char32_t code) {
    return characters ? find(*characters, to_utf8(code)) != kNotFound : is_space(code);
  };
  Rest rest{0, text.size()};
  if (side != Side::kRight) skip(text, rest, Side::kLeft, matches);
  if (side != Side::kLeft) skip(text, rest, Side::kRight, matches);
  return text.substr(rest.begin, rest.end - rest.begin);
}

Text strip(const Text& text, Side side, std::optional<std::string_view> characters) {
  const std::string_view kept = strip(text.view(), side, characters);
  const size_t begin = kept.data() - text.view().data();
  return text.slice(begin, begin + kept.size());
}

Vector<Text> split(const Text& text, std::optional<std::string_view> separator, int64_t limit,
                   Side from) {
  limit = std::max<int64_t>(limit, -1);
  Vector<Text> parts =
      separator ? split_at(text, *separator, limit, from) : split_words(text, limit, from);
  if (from == Side::kRight) std::reverse(parts.begin(), parts.end());
  return parts;
}

Vector<Text> split_lines(const Text& text, bool keep_ends) {
  Vector<Text> lines;
  for (Rest rest{0, text.size()}; rest.begin < rest.end;) {
    const size_t begin = rest.begin;
    skip(text.view(), rest, Side::kLeft, [](char32_t code) { return !is_line_break(code); });
    const size_t end = rest.begin;
    if (end < text.size()) {
      rest.begin += rest.of(text).starts_with("\r\n") ? 2 : character_at(text.view(), end).size;
    }
    lines.push_back(text.slice(begin, keep_ends ? rest.begin : end));
  }
  return lines;
}

Text replace(const Text& text, std::string_view old, const Text& with, int64_t limit) {
  Text result;
  size_t copied = 0;
  size_t from = 0;
  for (limit = std::max<int64_t>(limit, -1); limit != 0; --limit) {
    const size_t at = find(text.view(), old, from);
    if (at == kNotFound) break;
    result.append(text, copied, at);
    result.append(with);
    from = copied = at + old.size();
    // The empty string is found once at each boundary of a character.
    if (old.empty()) from += at < text.size() ? character_at(text.view(), at).size : 1;
  }
  result.append(text, copied);
  return result;
}

Text change_case(const Text& text, Case to) {
  Text result;
  std::optional<char32_t> previous;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text.view(), at);
    const bool upper = wants_upper(to, previous);
    if (upper && code == U'ß') {
      result.append(to == Case::kUpper || to == Case::kTitleFilter ? "SS" : "Ss", text.origin(at));
    } else {
      const auto convert = upper ? utf8proc_toupper : utf8proc_tolower;
      result.append(to_utf8(convert(static_cast<utf8proc_int32_t>(code))), text.origin(at));
    }
    previous = code;
    at += size;
  }
  return result;
}

}  // namespace takt::jinja
