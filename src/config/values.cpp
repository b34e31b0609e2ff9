#include "takt/config/values.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>

namespace takt::config {
namespace {

struct Unit {
  std::string_view name;
  int64_t scale;
};

// Units that are read and written, largest first.
constexpr auto kBinaryUnits = std::to_array<Unit>(
    {{"TiB", int64_t{1} << 40}, {"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}, {"B", 1}});
constexpr auto kTimeUnits = std::to_array<Unit>({{"h", 3'600'000'000'000},
                                                 {"m", 60'000'000'000},
                                                 {"s", 1'000'000'000},
                                                 {"ms", 1'000'000},
                                                 {"us", 1'000},
                                                 {"ns", 1}});

// Units that are only read. A bare "G" is absent: it is 10^9 to Kubernetes and 2^30 to Docker.
constexpr auto kOtherSizeUnits = std::to_array<Unit>({{"Ti", int64_t{1} << 40},
                                                      {"Gi", 1 << 30},
                                                      {"Mi", 1 << 20},
                                                      {"Ki", 1 << 10},
                                                      {"TB", 1'000'000'000'000},
                                                      {"GB", 1'000'000'000},
                                                      {"MB", 1'000'000},
                                                      {"kB", 1'000}});
constexpr auto kOtherTimeUnits =
    std::to_array<Unit>({{"min", 60'000'000'000}, {"sec", 1'000'000'000}, {"µs", 1'000}});

// Up to here a double holds every whole number. As nanoseconds it is 104 days.
constexpr double kLargestExact = 0x1p53;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::optional<int64_t> find_scale(std::string_view name, std::span<const Unit> written,
                                  std::span<const Unit> others) {
  for (const auto units : {written, others}) {
    for (const Unit& unit : units) {
      if (lower_case(unit.name) == lower_case(name)) return unit.scale;
    }
  }
  return std::nullopt;
}

// Removes "1.5 GiB" from the front of `text`, and returns the number times the unit's scale.
std::optional<double> take_quantity(std::string_view& text, std::span<const Unit> written,
                                    std::span<const Unit> others) {
  const size_t unit_begin = std::min(text.find_first_not_of("0123456789._"), text.size());
  const size_t unit_end = std::min(text.find_first_of("0123456789", unit_begin), text.size());
  const auto number = parse_number(text.substr(0, unit_begin));
  const auto scale =
      find_scale(trim(text.substr(unit_begin, unit_end - unit_begin)), written, others);
  if (!number || !scale) return std::nullopt;
  text.remove_prefix(unit_end);
  return *number * static_cast<double>(*scale);
}

std::string format_quantity(int64_t value, std::span<const Unit> units) {
  const auto unit = std::ranges::find_if(units, [&](Unit u) { return value % u.scale == 0; });
  return std::to_string(value / unit->scale) + std::string(unit->name);
}

}  // namespace

std::string_view trim(std::string_view text) {
  // The last is the no-break space, which comes with text copied from a web page.
  constexpr auto kSpaces = std::to_array<std::string_view>({" ", "\t", "\r", "\n", "\xc2\xa0"});
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

bool is_printable(std::string_view text) {
  while (!text.empty()) {
    utf8proc_int32_t character = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                         std::ssize(text), &character);
    if (length <= 0) return false;
    // Emoji and Persian words are spelt with the two joiners.
    const bool is_joiner = character == 0x200c || character == 0x200d;
    const utf8proc_category_t category = utf8proc_category(character);
    if (category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_ZL ||
        category == UTF8PROC_CATEGORY_ZP || (category == UTF8PROC_CATEGORY_CF && !is_joiner)) {
      return false;
    }
    text.remove_prefix(length);
  }
  return true;
}

bool is_key(std::string_view text) {
  return !text.empty() && text.size() <= 512 &&
         std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string digits;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool groups = text[i] == '_' && i > 0 && i + 1 < text.size() && is_digit(text[i - 1]) &&
                        is_digit(text[i + 1]);
    if (!groups) digits += text[i];
  }
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error != std::errc() || stop != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  // Templating tools write 256.0 and 1e+06 for whole numbers, but 4.000 may mean four thousand.
  if (text.ends_with(".000")) return std::nullopt;
  const auto value = parse_number(text);
  if (!value || *value != std::trunc(*value) || std::abs(*value) >= kLargestExact) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*value);
}

std::optional<int64_t> parse_size(std::string_view text) {
  if (const auto bytes = parse_integer(text)) return bytes;
  const auto bytes = take_quantity(text, kBinaryUnits, kOtherSizeUnits);
  if (!bytes || !text.empty() || *bytes >= kLargestExact) return std::nullopt;
  return std::llround(*bytes);
}

std::optional<Duration> parse_duration(std::string_view text) {
  if (text == "0") return Duration::zero();
  double nanoseconds = 0;
  do {  // a sum of parts, as in 1m30s
    const auto part = take_quantity(text, kTimeUnits, kOtherTimeUnits);
    if (!part) return std::nullopt;
    nanoseconds += *part;
  } while (!text.empty());
  if (nanoseconds >= kLargestExact) return std::nullopt;
  return std::chrono::nanoseconds(std::llround(nanoseconds));
}

std::optional<std::vector<Duration>> parse_durations(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<Duration> durations;
  while (true) {
    const size_t comma = text.find(',');
    const auto duration = parse_duration(trim(text.substr(0, comma)));
    if (!duration) return std::nullopt;
    durations.push_back(*duration);
    if (comma == std::string_view::npos) return durations;
    text.remove_prefix(comma + 1);
  }
}

std::string format_number(double value) {
  std::array<char, 32> buffer{};  // the shortest form of a double takes at most 24
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
}

std::string format_size(int64_t bytes) {
  return bytes % 1024 != 0 ? std::to_string(bytes) : format_quantity(bytes, kBinaryUnits);
}

std::string format_duration(Duration duration) {
  if (duration == Duration::zero()) return "0s";
  return format_quantity(std::chrono::nanoseconds(duration).count(), kTimeUnits);
}

std::string format_durations(const std::vector<Duration>& durations) {
  std::string text;
  for (const Duration duration : durations) {
    text += (text.empty() ? "" : ", ") + format_duration(duration);
  }
  return "[" + text + "]";
}

}  // namespace takt::config
