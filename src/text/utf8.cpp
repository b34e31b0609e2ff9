#include "takt/text/utf8.h"

#include <algorithm>
#include <cstdint>

namespace takt {
namespace {

enum class Form : uint8_t { kWhole, kTruncated, kInvalid };

struct Character {
  Form form;
  size_t length;  // unless whole, of the maximal ill-formed subpart
};

// Table 3-7 of the Unicode standard. `bytes` is not empty.
Character first_character(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {Form::kWhole, 1};
  if (lead < 0xc2 || lead > 0xf4) return {Form::kInvalid, 1};
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  uint8_t low = 0x80;
  uint8_t high = 0xbf;
  if (lead == 0xe0) low = 0xa0;   // overlong
  if (lead == 0xed) high = 0x9f;  // surrogates
  if (lead == 0xf0) low = 0x90;   // overlong
  if (lead == 0xf4) high = 0x8f;  // past U+10FFFF
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {Form::kTruncated, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {Form::kInvalid, i};
    low = 0x80;
    high = 0xbf;
  }
  return {Form::kWhole, length};
}

}  // namespace

bool is_valid_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto [form, length] = first_character(bytes);
    if (form != Form::kWhole) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

std::string to_valid_utf8(std::string_view bytes) {
  constexpr std::string_view kReplacement = "\xef\xbf\xbd";
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const auto [form, length] = first_character(bytes);
    text += form == Form::kWhole ? bytes.substr(0, length) : kReplacement;
    bytes.remove_prefix(length);
  }
  return text;
}

size_t incomplete_utf8_suffix(std::string_view bytes) {
  for (size_t length = 1; length <= std::min<size_t>(3, bytes.size()); ++length) {
    if (first_character(bytes.substr(bytes.size() - length)).form == Form::kTruncated)
      return length;
  }
  return 0;
}

}  // namespace takt
