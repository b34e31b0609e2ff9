// What the cells of a trace mean.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <functional>

#include "rows.h"
#include "takt/core/quote.h"
#include "takt/workload/workload.h"

namespace takt::workload {
namespace {

using Numbers = std::vector<long double>;
using Reading = std::function<std::optional<long double>(std::string_view)>;

constexpr auto kTimeNames = std::to_array<std::string_view>(
    {"timestamp", "time", "datetime", "arrival", "arrivaltime", "arrivedat"});
constexpr auto kInputNames = std::to_array<std::string_view>(
    {"contexttokens", "inputlength", "inputtokens", "prompttokens", "requesttokens"});
constexpr auto kOutputNames = std::to_array<std::string_view>(
    {"generatedtokens", "outputlength", "outputtokens", "completiontokens", "responsetokens"});
constexpr auto kUnits = std::to_array<std::pair<std::string_view, long double>>(
    {{"days", 86400}, {"s", 1}, {"seconds", 1}, {"ms", 1e-3L}, {"us", 1e-6L}, {"ns", 1e-9L}});

// The seconds in the unit that ends a name such as "timestamp_ms".
std::optional<long double> named_unit(std::string_view plain) {
  for (const auto& [suffix, seconds] : kUnits) {
    if (!plain.ends_with(suffix)) continue;
    const std::string_view stem = plain.substr(0, plain.size() - suffix.size());
    if (std::ranges::count(kTimeNames, stem) > 0) return seconds;
  }
  return std::nullopt;
}

size_t separator_bytes(std::string_view text, char point) {
  for (const std::string_view separator :
       {point == '.' ? "," : ".", " ", "'", "\u00a0", "\u202f", "\u2019"}) {
    if (text.starts_with(separator)) return separator.size();
  }
  return 0;
}

// Digits, perhaps grouped in threes, then perhaps a fraction after `point`.
std::optional<long double> parse_number(std::string_view text, char point) {
  const auto digits = [&] { return std::min(text.find_first_not_of("0123456789"), text.size()); };
  std::string plain(text.substr(0, digits()));
  text.remove_prefix(plain.size());
  const bool may_group = !plain.empty() && plain.size() <= 3 && plain[0] != '0';
  while (const size_t bytes = separator_bytes(text, point)) {
    text.remove_prefix(bytes);
    if (!may_group || digits() != 3) return std::nullopt;
    plain += text.substr(0, 3);
    text.remove_prefix(3);
  }
  if (text.starts_with(point)) {
    plain += '.';
    text.remove_prefix(1);
  }
  plain += text;
  long double value = 0;
  const char* end = plain.data() + plain.size();
  const std::from_chars_result read = std::from_chars(plain.data(), end, value);
  if (read.ec != std::errc() || read.ptr != end || !(value >= 0 && value < 1e30L)) {
    return std::nullopt;
  }
  return value;
}

// Stops before the first cell that does not fit.
Numbers read_all(const Cells& column, const Reading& reading) {
  Numbers numbers;
  for (const Cell& cell : column.cells) {
    const std::optional<long double> number = reading(cell.text);
    if (!number) break;
    numbers.push_back(*number);
  }
  return numbers;
}

Status cell_fault(const Cells& column, size_t row, std::string_view what) {
  const Cell& cell = column.cells[row];
  return fault_at(cell.line,
                  fmt::format("{} in {} {}", quote(cell.text), quote(column.name), what));
}

// Takes the reading that fits the whole column. If both do, they must agree.
Result<Numbers> settle(const Cells& column, Numbers a, Numbers b, std::string_view unreadable,
                       std::string_view ambiguous) {
  if (a.size() < b.size()) std::swap(a, b);
  if (a.size() < column.cells.size()) return cell_fault(column, a.size(), unreadable);
  if (b.size() < a.size()) return a;
  for (size_t row = 0; row < a.size(); ++row) {
    if (std::abs(a[row] - b[row]) > 1e-7L) return cell_fault(column, row, ambiguous);
  }
  return a;
}

Result<Numbers> read_numbers(const Cells& column, bool decimal_comma_possible, bool counts) {
  const auto with = [&](char point) {
    return read_all(column, [=](std::string_view text) -> std::optional<long double> {
      const std::optional<long double> value = parse_number(text, point);
      if (value && counts && (*value > kMaxTokens || *value != std::floor(*value))) return {};
      return value;
    });
  };
  return settle(column, with('.'), decimal_comma_possible ? with(',') : Numbers(),
                counts ? fmt::format("is not a whole number from 0 to {}", kMaxTokens)
                       : "is not a number of 0 or more",
                "could hold a decimal mark or a thousands separator: write numbers without "
                "thousands separators, and save with commas between the cells");
}

Numbers from_earliest(Numbers numbers) {
  if (numbers.empty()) return numbers;
  const long double earliest = std::ranges::min(numbers);
  for (long double& number : numbers) number -= earliest;
  return numbers;
}

// Only differences matter, so 01/02/2024 is no fault in a trace of one day.
Result<Numbers> read_stamps(const Cells& column) {
  const auto with = [&](bool day_first) {
    return from_earliest(
        read_all(column, [=](std::string_view text) { return parse_stamp(text, day_first); }));
  };
  return settle(column, with(true), with(false),
                "is not a date with hours, minutes and seconds, such as 2024-02-01 18:15:46.68 (a "
                "spreadsheet saves only what its cell format shows)",
                "could have the day or the month first: write dates as 2024-02-01");
}

std::optional<long double> unit_of(const Rows& rows, long double first) {
  if (const auto unit = named_unit(plain_name(rows.times.name))) return unit;
  // Unix time from 2001 to 2096 lies in a range of its own in each unit.
  for (const long double unit : {1.0L, 1e-3L, 1e-6L, 1e-9L}) {
    if (first * unit >= 1e9L && first * unit < 4e9L) return unit;
  }
  if (plain_name(rows.inputs.name) == "inputlength") return 1e-3L;  // Mooncake's format
  return std::nullopt;
}

Result<Numbers> read_seconds(const Rows& rows) {
  const Cells& column = rows.times;
  const std::string& first = column.cells.front().text;
  if (!parse_number(first, '.') && !parse_number(first, ',')) return read_stamps(column);
  TAKT_ASSIGN_OR_RETURN(const Numbers numbers,
                        read_numbers(column, rows.decimal_comma_possible, false));
  const std::optional<long double> unit = unit_of(rows, numbers.front());
  if (!unit) {
    return cell_fault(column, 0,
                      "has no unit: name it timestamp_s, timestamp_ms or, for a spreadsheet's "
                      "serial dates, timestamp_days");
  }
  Numbers seconds = from_earliest(numbers);
  for (long double& second : seconds) second *= *unit;
  return seconds;
}

}  // namespace

std::string plain_name(std::string_view name) {
  std::string plain;
  for (const unsigned char c : name) {
    if (c < 0x80 && std::isalnum(c) != 0) plain += static_cast<char>(std::tolower(c));
  }
  return plain;
}

Field field_of(std::string_view name) {
  const std::string plain = plain_name(name);
  if (std::ranges::count(kTimeNames, plain) > 0 || named_unit(plain)) return Field::kTime;
  if (std::ranges::count(kInputNames, plain) > 0) return Field::kInput;
  if (std::ranges::count(kOutputNames, plain) > 0) return Field::kOutput;
  return plain == "hashids" ? Field::kPrefixIds : Field::kOther;
}

std::string_view trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\n", "\u00a0", "\u202f", "\ufeff"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

Status fault_at(int64_t line, std::string_view message) {
  return invalid_argument(fmt::format("line {}: {}", line, message));
}

Result<std::vector<int32_t>> read_counts(const Cells& column, bool decimal_comma_possible) {
  TAKT_ASSIGN_OR_RETURN(const Numbers numbers, read_numbers(column, decimal_comma_possible, true));
  return std::vector<int32_t>(numbers.begin(), numbers.end());
}

Result<std::vector<Duration>> read_times(const Rows& rows) {
  TAKT_ASSIGN_OR_RETURN(const Numbers seconds, read_seconds(rows));
  std::vector<Duration> times;
  for (size_t row = 0; row < seconds.size(); ++row) {
    if (seconds[row] > to_seconds(kMaxSpan)) {
      const Cell& earliest = rows.times.cells[std::ranges::min_element(seconds) - seconds.begin()];
      return cell_fault(rows.times, row,
                        fmt::format("is over a year after line {}", earliest.line));
    }
    times.emplace_back(std::chrono::microseconds(std::llround(seconds[row] * 1e6L)));
  }
  return times;
}

}  // namespace takt::workload
