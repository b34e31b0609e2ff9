#include "fault.h"

#include <array>
#include <charconv>

namespace takt::emulator {

void append(std::string& out, std::string_view part) { out += part; }

void append(std::string& out, int64_t part) { out += std::to_string(part); }

void append(std::string& out, Hex part) {
  std::array<char, 16> digits{};
  out += "0x";
  out.append(digits.begin(), std::to_chars(digits.begin(), digits.end(), part.value, 16).ptr);
}

}  // namespace takt::emulator
