#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "budget.h"

namespace takt::jinja {

enum class Origin : char { kTemplate, kClient };

constexpr size_t kNotFound = std::string_view::npos;

// Valid UTF-8 in which each byte remembers who wrote it. Offsets are in bytes, between characters.
// Whatever is made from a client's byte is the client's too.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate);

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  Origin origin(size_t offset) const { return static_cast<Origin>(origins_[offset]); }
  bool has_client_bytes() const;

  void reserve(size_t size);
  void append(std::string_view bytes, Origin origin = Origin::kTemplate);
  void append(const Text& text, size_t begin = 0, size_t end = kNotFound);
  Text slice(size_t begin, size_t end = kNotFound) const;

 private:
  using Bytes = std::basic_string<char, std::char_traits<char>, Metered<char>>;

  Bytes bytes_;
  Bytes origins_;
};

struct Character {
  char32_t code;
  size_t size;  // in bytes
};

Character character_at(std::string_view text, size_t offset);
Character character_before(std::string_view text, size_t offset);
std::string to_utf8(char32_t code);
size_t count_characters(std::string_view text);
// The offset of the character with this index, or the size if there are too few.
size_t offset_of_character(std::string_view text, size_t index);

// Python's classes of characters.
bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_printable(char32_t code);

// The rest follow Python's methods of the same names.
size_t find(std::string_view text, std::string_view part, size_t from = 0);
size_t rfind(std::string_view text, std::string_view part);

enum class Side : uint8_t { kLeft, kRight, kBoth };

// Without `characters`, strips white space.
std::string_view strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters = std::nullopt);
Text strip(const Text& text, Side side, std::optional<std::string_view> characters = std::nullopt);

// Makes at most `limit` cuts, or any number if it is negative, working from the left or the right.
Vector<Text> split(const Text& text, std::optional<std::string_view> separator, int64_t limit,
                   Side from);
Vector<Text> split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, std::string_view old, const Text& with, int64_t limit);

enum class Case : uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,        // str.title(): a word is a run of cased letters
  kTitleFilter,  // Jinja's filter: a word starts after a space, a hyphen or an opening bracket
};

Text change_case(const Text& text, Case to);

}  // namespace takt::jinja
