// Dates with a time of day, as programs and spreadsheets spell them.

#include <algorithm>
#include <array>
#include <cctype>

#include "rows.h"

namespace takt::workload {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";

std::string_view take_all(std::string_view& text, std::string_view characters) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(taken.size());
  return taken;
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Negative unless there are from one to four.
int value_of(std::string_view digits) {
  if (digits.empty() || digits.size() > 4) return -1;
  int value = 0;
  for (const char digit : digits) value = (value * 10) + (digit - '0');
  return value;
}

// From 1; 0 for a word that says nothing about the date; negative for an unknown one.
int month_of(std::string_view word) {
  constexpr auto kMonths = std::to_array<std::string_view>(
      {"january", "february", "march", "april", "may", "june", "july", "august", "september",
       "october", "november", "december"});
  constexpr auto kFillers =
      std::to_array<std::string_view>({"t", "at", "st", "nd", "rd", "th", "mon", "tue", "wed",  //
                                       "thu", "fri", "sat", "sun"});
  for (size_t i = 0; i < kMonths.size(); ++i) {
    if (word.size() >= 3 && kMonths.at(i).starts_with(word)) return static_cast<int>(i) + 1;
  }
  return std::ranges::count(kFillers, word.substr(0, 3)) > 0 ? 0 : -1;
}

// Days since 1970.
std::optional<int64_t> parse_date(std::string_view text, bool day_first) {
  const bool dashes = text.find('-') != std::string_view::npos;
  if (text.find('.') != std::string_view::npos) day_first = true;
  std::vector<std::string_view> numbers;
  int month = 0;
  while (!text.empty()) {
    if (const std::string_view digits = take_all(text, kDigits); !digits.empty()) {
      numbers.push_back(digits);
    } else if (const std::string_view word = take_all(text, kLetters); !word.empty()) {
      if (month_of(word) < 0 || (month > 0 && month_of(word) > 0)) return std::nullopt;
      month += month_of(word);
    } else if (take_all(text, " -/.,_").empty()) {
      return std::nullopt;
    }
  }
  if (numbers.size() != (month > 0 ? 2U : 3U)) return std::nullopt;
  const bool year_first = numbers.front().size() == 4;
  const std::string_view year = year_first ? numbers.front() : numbers.back();
  // 23-11-16 is written both ways round.
  if (year.size() != 4 && (year.size() != 2 || (dashes && month == 0))) return std::nullopt;
  int day = value_of(year_first ? numbers.back() : numbers.front());
  if (month == 0) {
    month = value_of(numbers[1]);
    if (!year_first && !day_first) std::swap(day, month);
  }
  if (day < 1 || day > 31 || month < 1 || month > 12) return std::nullopt;
  const auto date = std::chrono::year(value_of(year) + (year.size() == 2 ? 2000 : 0)) / month / day;
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch().count();
}

// Minutes ahead of UTC.
std::optional<int> parse_zone(std::string_view text) {
  if (take(text, "z") || take(text, "utc") || take(text, "gmt")) text = trim(text);
  if (text.empty()) return 0;
  const int sign = text.starts_with('-') ? -1 : 1;
  if (!take(text, "-") && !take(text, "+")) return std::nullopt;
  const std::string_view digits = take_all(text, kDigits);
  int hours = value_of(digits);
  int minutes = 0;
  if (digits.size() == 4) {
    minutes = hours % 100;
    hours /= 100;
  } else if (take(text, ":")) {
    minutes = value_of(take_all(text, kDigits));
  }
  if (!text.empty() || hours < 0 || hours > 14 || minutes < 0 || minutes > 59) return std::nullopt;
  return sign * ((hours * 60) + minutes);
}

// Seconds since midnight UTC.
std::optional<long double> parse_clock(std::string_view text) {
  int hour = value_of(take_all(text, kDigits));
  const int minute = take(text, ":") ? value_of(take_all(text, kDigits)) : -1;
  long double second = take(text, ":") ? value_of(take_all(text, kDigits)) : -1;
  if (hour < 0 || hour > 23 || minute < 0 || minute > 59 || second < 0 || second > 60) {
    return std::nullopt;
  }
  if (take(text, ".") || take(text, ",")) {
    long double place = 1;
    for (const char digit : take_all(text, kDigits)) second += (digit - '0') * (place /= 10);
  }
  text = trim(text);
  if (const bool afternoon = take(text, "pm"); afternoon || take(text, "am")) {
    if (hour < 1 || hour > 12) return std::nullopt;
    hour = (hour % 12) + (afternoon ? 12 : 0);
  }
  const std::optional<int> zone = parse_zone(trim(text));
  if (!zone) return std::nullopt;
  return (((hour * 60) + minute - *zone) * 60) + second;
}

}  // namespace

std::optional<long double> parse_stamp(std::string_view text, bool day_first) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const size_t colon = lower.find(':');
  if (colon == std::string::npos || colon == 0) return std::nullopt;
  const size_t hour = lower.find_last_not_of(kDigits, colon - 1) + 1;
  const std::optional<int64_t> days = parse_date(lower.substr(0, hour), day_first);
  const std::optional<long double> seconds = parse_clock(lower.substr(hour));
  if (!days || !seconds) return std::nullopt;
  return (static_cast<long double>(*days) * 86400) + *seconds;
}

}  // namespace takt::workload
