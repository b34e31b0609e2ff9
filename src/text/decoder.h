#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace takt {

// Turns a token's spelling in tokenizer.json into the bytes that it stands for.
struct Decoder {
  // What the first token of a text loses.
  enum class Strip : uint8_t { kNothing, kLeadingSpace, kEveryMark };

  bool byte_level = false;
  std::string mark;            // stands for a space, if not empty
  bool byte_fallback = false;  // <0x0A> is that byte
  Strip strip = Strip::kNothing;

  std::string bytes(std::string_view spelling) const;
  std::string first_bytes(std::string_view spelling) const;
};

}  // namespace takt
