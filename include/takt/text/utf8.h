#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace takt {

// Overlong forms, surrogates and values past U+10FFFF are invalid.
bool is_valid_utf8(std::string_view bytes);

// Puts U+FFFD in place of each maximal ill-formed subpart, as Unicode recommends and as Rust and
// Python do.
std::string to_valid_utf8(std::string_view bytes);

// How many of the last bytes (0 to 3) begin a character that more bytes could complete.
size_t incomplete_utf8_suffix(std::string_view bytes);

}  // namespace takt
