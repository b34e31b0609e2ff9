#include "takt/core/quote.h"

namespace takt {

std::string quote(std::string_view text) {
  constexpr size_t kMaxBytes = 100;
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out = "\"";
  for (const char c : text.substr(0, kMaxBytes)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte >= 0x7f) {
      out += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
      continue;
    }
    if (c == '"' || c == '\\') out += '\\';
    out += c;
  }
  out += text.size() > kMaxBytes ? "\"..." : "\"";
  return out;
}

}  // namespace takt
