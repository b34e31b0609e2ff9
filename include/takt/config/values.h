#pragma once

// How a single value is spelt, in a flag, a variable and the file alike. Parsers take trimmed text,
// and read back exactly what the formatters write.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/time.h"

namespace takt::config {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// Valid UTF-8 with no control or invisible formatting character.
bool is_printable(std::string_view text);

// Whether it can follow "Bearer " in a header, and how to say so.
bool is_key(std::string_view text);
inline constexpr std::string_view kKeyAccepts =
    "1 to 512 printable ASCII characters, with no space";

std::optional<bool> parse_boolean(std::string_view text);
std::optional<double> parse_number(std::string_view text);
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<int64_t> parse_size(std::string_view text);
std::optional<Duration> parse_duration(std::string_view text);
// "10ms,1s" or "[10ms, 1s]".
std::optional<std::vector<Duration>> parse_durations(std::string_view text);

std::string format_number(double value);
std::string format_size(int64_t bytes);
std::string format_duration(Duration duration);
std::string format_durations(const std::vector<Duration>& durations);

}  // namespace takt::config
