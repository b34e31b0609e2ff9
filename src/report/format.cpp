#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "digest.h"

namespace takt::report {
namespace {

// Calls `visit` with each character's bytes and code point, which is negative for a stray byte.
template <typename Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    utf8proc_int32_t point = -1;
    const auto bytes = std::max<int64_t>(
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &point),
        1);
    visit(text.substr(0, bytes), point);
    text.remove_prefix(bytes);
  }
}

std::string group_thousands(std::string digits) {
  const size_t sign = digits.starts_with('-') ? 1 : 0;
  for (size_t at = digits.size(); at > sign + 3; at -= 3) digits.insert(at - 3, 1, ',');
  return digits;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string out;
  for_each_character(text, [&](std::string_view bytes, int32_t point) {
    const bool shown = point >= 0 && utf8proc_category(point) != UTF8PROC_CATEGORY_CC &&
                       utf8proc_category(point) != UTF8PROC_CATEGORY_CF;
    out += shown ? bytes : "\ufffd";
  });
  return out;
}

std::string escape_html(std::string_view text) {
  std::string out;
  for (const char c : printable(text)) {
    if (std::string_view("&<>\"'").find(c) == std::string_view::npos) {
      out += c;
    } else {
      out += fmt::format("&#{};", static_cast<int>(c));
    }
  }
  return out;
}

size_t display_width(std::string_view printable_text) {
  size_t width = 0;
  for_each_character(printable_text, [&](std::string_view /*bytes*/, int32_t point) {
    width += utf8proc_charwidth(point);
  });
  return width;
}

std::string format_number(double value) {
  if (!std::isfinite(value)) return "-";
  if (std::abs(value) >= 99.95) return group_thousands(fmt::format("{:.0f}", value));
  return fmt::format("{:.3g}", value == 0 ? 0 : value);
}

// Rounded towards zero, so that 98.999% does not read as a target of 99% met.
std::string format_share(double share) {
  if (!std::isfinite(share)) return "-";
  return fmt::format("{:g}%", (std::trunc(share * 1e4 * (1 + 1e-12)) / 100) + 0.0);
}

std::string format_value(const Value& value, bool share) {
  if (const auto* number = std::get_if<double>(&value)) {
    return share ? format_share(*number) : format_number(*number);
  }
  if (const auto* whole = std::get_if<int64_t>(&value)) {
    return group_thousands(std::to_string(*whole));
  }
  if (const auto* yes = std::get_if<bool>(&value)) return *yes ? "yes" : "no";
  if (const auto* text = std::get_if<std::string>(&value)) return printable(*text);
  return "-";
}

std::string format_fact(const Fact& fact) {
  const std::string text = format_value(fact.value, fact.unit == "%");
  const bool bare = fact.unit.empty() || fact.unit == "%" || text == "-";
  return bare ? text : text + " " + printable(fact.unit);
}

bool is_numeric(const Table& table, size_t column) {
  return std::ranges::none_of(table.rows, [&](const std::vector<Value>& row) {
    return std::holds_alternative<std::string>(row.at(column));
  });
}

}  // namespace takt::report
