#include "decoder.h"

#include <charconv>

#include "bpe.h"
#include "normalizer.h"

namespace takt {

std::string Decoder::bytes(std::string_view spelling) const {
  if (byte_level) return unspell_bytes(spelling);
  if (byte_fallback && spelling.size() == 6 && spelling.starts_with("<0x") && spelling[5] == '>') {
    uint8_t byte = 0;
    if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5]) {
      return {static_cast<char>(byte)};
    }
  }
  return mark.empty() ? std::string(spelling) : replace_all(spelling, mark, " ");
}

std::string Decoder::first_bytes(std::string_view spelling) const {
  if (strip == Strip::kEveryMark) return bytes(replace_all(spelling, mark, ""));
  std::string first = bytes(spelling);
  if (strip == Strip::kLeadingSpace && first.starts_with(' ')) first.erase(0, 1);
  return first;
}

}  // namespace takt
