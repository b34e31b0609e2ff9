#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "takt/core/time.h"
#include "takt/metrics/causes.h"

// How `takt explain` writes figures and paragraphs.
namespace takt::wording {

// "0.42 ms", "87 ms", "1.92 s", "12 min"
std::string time(Duration duration);
// "12,345"
std::string number(int64_t value);
// "1 request", "12,345 requests"
std::string count(int64_t value, std::string_view noun);
std::string percent(double share);
// "14:03:27", from Unix time.
std::string time_of_day(TimePoint at);
// "2031-05-17 14:03:27 UTC"
std::string date_and_time(TimePoint at);

std::string_view meaning(Cause cause);

// `text` after `label`, wrapped to a terminal's 80 columns and ending in a newline.
std::string paragraph(std::string_view label, std::string_view text);

}  // namespace takt::wording
