#include "takt/load/cancel_metrics.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace takt::load {
namespace {

// Reads the number that `text` starts with.
std::optional<double> number_at(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" +"), text.size()));
  double value = 0;
  const bool read = std::from_chars(text.begin(), text.end(), value).ec == std::errc();
  return read && value >= 0 ? std::optional(value) : std::nullopt;
}

std::optional<double> percentile_ms(const CancelMetrics& during, double share) {
  for (const auto& [seconds, count] : during.stops_within) {
    if (count < share * during.stops()) continue;
    return std::isfinite(seconds) ? std::optional(1000 * seconds) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

CancelMetrics parse_cancel_metrics(std::string_view exposition) {
  CancelMetrics metrics;
  while (!exposition.empty()) {
    const std::string_view line = exposition.substr(0, exposition.find('\n'));
    exposition.remove_prefix(std::min(line.size() + 1, exposition.size()));
    const std::string_view name = line.substr(0, line.find_first_of("{ "));
    const size_t brace = line.rfind('}');
    const std::optional<double> value =
        number_at(line.substr(brace == std::string_view::npos ? name.size() : brace + 1));
    if (!value || !std::isfinite(*value)) continue;
    if (name.ends_with("tokens_after_cancel_total")) {
      metrics.tokens_after = metrics.tokens_after.value_or(0) + *value;
    } else if (name.ends_with("cancel_to_stop_seconds_sum")) {
      metrics.stop_seconds += *value;
    } else if (name.ends_with("cancel_to_stop_seconds_bucket")) {
      const size_t label = line.rfind("le=\"");
      if (label == std::string_view::npos) continue;
      if (const auto edge = number_at(line.substr(label + 4)))
        metrics.stops_within[*edge] += *value;
    }
  }
  return metrics;
}

report::Section cancel_section(const CancelMetrics& before, const CancelMetrics& after) {
  CancelMetrics during = after;
  for (const auto& [seconds, count] : before.stops_within) during.stops_within[seconds] -= count;
  const bool timed = during.stops() > 0;
  std::optional<double> tokens;
  if (before.tokens_after && after.tokens_after >= before.tokens_after) {
    tokens = *after.tokens_after - *before.tokens_after;
  }

  report::Section section{.title = "Cancels, from the server's metrics"};
  const auto add = [&](const char* key, const char* label, std::optional<double> value,
                       const char* unit) {
    section.facts.push_back({key, value ? label : "", report::value_of(value), unit});
  };
  std::optional<double> mean;
  if (timed) mean = 1000 * (after.stop_seconds - before.stop_seconds) / during.stops();
  const auto at = [&](double share) { return timed ? percentile_ms(during, share) : std::nullopt; };
  add("cancel_to_stop_ms.mean", "Cancel to stop, mean", mean, "ms");
  add("cancel_to_stop_ms.p50", "Cancel to stop, p50 at most", at(0.5), "ms");
  add("cancel_to_stop_ms.p90", "", at(0.9), "ms");
  add("cancel_to_stop_ms.p95", "", at(0.95), "ms");
  add("cancel_to_stop_ms.p99", "Cancel to stop, p99 at most", at(0.99), "ms");
  add("cancel_to_stop_ms.max", "", at(1), "ms");
  add("tokens_after_cancel", "Computed after a cancel", tokens, "tokens");
  return section;
}

}  // namespace takt::load
