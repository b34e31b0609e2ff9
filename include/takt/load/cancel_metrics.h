#pragma once

// What a cancel costs, which only the server can see.

#include <map>
#include <optional>
#include <string_view>

#include "takt/report/report.h"

namespace takt::load {

struct CancelMetrics {
  std::map<double, double> stops_within;  // a histogram: seconds, and how many took at most that
  double stop_seconds = 0;
  std::optional<double> tokens_after;

  double stops() const { return stops_within.empty() ? 0 : stops_within.rbegin()->second; }
};

// From Prometheus's text format, under any prefix.
CancelMetrics parse_cancel_metrics(std::string_view exposition);

// What happened between two readings. A percentile is the upper edge of its bucket.
report::Section cancel_section(const CancelMetrics& before, const CancelMetrics& after);

}  // namespace takt::load
