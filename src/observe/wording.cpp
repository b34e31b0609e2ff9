#include "wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>

namespace takt::wording {
namespace {

std::string utc(TimePoint at, const char* format) {
  const std::time_t seconds =
      std::chrono::floor<std::chrono::seconds>(at.time_since_epoch()).count();
  std::tm fields{};
  gmtime_r(&seconds, &fields);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, &fields)};
}

}  // namespace

std::string time(Duration duration) {
  const double ms = to_milliseconds(duration);
  if (ms < 0.995) return fmt::format("{:.2f} ms", ms);
  if (ms < 99.95) return fmt::format("{:.1f} ms", ms);
  if (ms < 999.5) return fmt::format("{:.0f} ms", ms);
  if (ms < 9'995) return fmt::format("{:.2f} s", ms / 1000);
  if (ms < 120'000) return fmt::format("{:.1f} s", ms / 1000);
  if (ms < 7'200'000) return fmt::format("{:.0f} min", ms / 60'000);
  return fmt::format("{:.1f} h", ms / 3'600'000);
}

std::string number(int64_t value) {
  std::string digits = std::to_string(value);
  for (int64_t at = std::ssize(digits) - 3; at > (value < 0 ? 1 : 0); at -= 3) {
    digits.insert(digits.begin() + at, ',');
  }
  return digits;
}

std::string count(int64_t value, std::string_view noun) {
  return fmt::format("{} {}{}", number(value), noun, value == 1 ? "" : "s");
}

std::string percent(double share) {
  return share > 0 && share < 0.005 ? "<1%" : fmt::format("{:.0f}%", 100 * share);
}

std::string time_of_day(TimePoint at) { return utc(at, "%H:%M:%S"); }

std::string date_and_time(TimePoint at) { return utc(at, "%Y-%m-%d %H:%M:%S UTC"); }

std::string_view meaning(Cause cause) {
  constexpr std::array<std::string_view, kCauses.size()> kMeanings = {
      "being tokenized",
      "waiting for a prefill server",
      "queued for a slot in the batch",
      "queued for KV memory",
      "queued behind others",
      "computing its own prompt",
      "decoding",
      "in steps lengthened by others' prompts",
      "preempted, then computed again"};
  return kMeanings.at(static_cast<size_t>(cause));
}

std::string paragraph(std::string_view label, std::string_view text) {
  constexpr size_t kColumns = 80;
  std::string lines;
  std::string line(label);
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(text.size(), word.size() + 1));
    if (line.size() > label.size() && line.size() + 1 + word.size() > kColumns) {
      lines.append(line).push_back('\n');
      line.assign(label.size(), ' ');
    }
    line.append(line.size() > label.size() ? " " : "").append(word);
  }
  return lines + line + '\n';
}

}  // namespace takt::wording
