// How lengths and scenarios are spelt on a command line.

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "takt/core/quote.h"
#include "takt/workload/workload.h"

namespace takt::workload {
namespace {

constexpr std::array<std::string_view, 7> kScenarios = {"steady", "baseline", "ramp", "burst",
                                                        "mixed",  "cold",     "all"};

template <typename T>
bool read(std::string_view text, T least, T most, T& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() && value >= least && value <= most;
}

}  // namespace

Result<Lengths> parse_lengths(std::string_view text) {
  constexpr std::string_view kLognormal = "lognormal:";
  Lengths lengths;
  bool valid = false;
  if (text.starts_with(kLognormal)) {
    const std::string_view rest = text.substr(kLognormal.size());
    const size_t comma = rest.find(',');
    valid = comma != std::string_view::npos &&
            read(rest.substr(0, comma), 1, kMaxTokens, lengths.least) &&
            read(rest.substr(comma + 1), 0.0, 4.0, lengths.sigma);
    lengths.most = lengths.least;
  } else {
    const size_t dash = text.find('-');
    valid = read(text.substr(0, dash), 1, kMaxTokens, lengths.least) &&
            read(dash == std::string_view::npos ? text : text.substr(dash + 1), lengths.least,
                 kMaxTokens, lengths.most);
  }
  if (valid) return lengths;
  return invalid_argument(
      fmt::format("{} is not N, LEAST-MOST or lognormal:MEAN,SIGMA, with from 1 to {} tokens and "
                  "a sigma of at most 4",
                  quote(text), kMaxTokens));
}

std::string format_lengths(const Lengths& lengths) {
  if (lengths.sigma > 0) return fmt::format("lognormal:{},{}", lengths.least, lengths.sigma);
  if (lengths.least == lengths.most) return std::to_string(lengths.least);
  return fmt::format("{}-{}", lengths.least, lengths.most);
}

Result<Scenario> parse_scenario(std::string_view text) {
  std::string names;
  for (size_t i = 0; i < kScenarios.size(); ++i) {
    if (text == kScenarios.at(i)) return static_cast<Scenario>(i);
    names += (i == 0 ? "" : ", ") + std::string(kScenarios.at(i));
  }
  return invalid_argument(quote(text) + " is not one of " + names);
}

std::string_view scenario_name(Scenario scenario) {
  return kScenarios.at(static_cast<size_t>(scenario));
}

}  // namespace takt::workload
