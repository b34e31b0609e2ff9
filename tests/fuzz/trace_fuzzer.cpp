// The input is a trace file in any of its formats.

#include "fuzz.h"
#include "takt/workload/trace.h"

void takt::fuzz(std::string_view input) {
  Result<workload::Trace> trace = workload::parse_trace(input);
  if (!trace.ok()) {
    const std::string& message = trace.status().message();
    TAKT_CHECK(std::ranges::all_of(message, [](char c) { return c >= ' ' && c <= '~'; }));
    return;
  }
  const std::vector<workload::Item> items = trace->items;
  TAKT_CHECK(!items.empty() && items.front().due == Duration::zero());
  TAKT_CHECK(std::ranges::is_sorted(items, {}, &workload::Item::due));
  for (const workload::Item& item : items) {
    TAKT_CHECK(item.input_tokens >= 1 && item.input_tokens <= workload::kMaxTokens);
    TAKT_CHECK(item.output_tokens >= 1 && item.output_tokens <= workload::kMaxTokens);
  }
  const auto runs = workload::build({.trace = std::make_shared<workload::Trace>(*std::move(trace)),
                                     .speedup = 4,
                                     .scenario = workload::Scenario::kAll});
  TAKT_CHECK(runs.ok());
  for (const workload::Workload& run : *runs) {
    TAKT_CHECK(std::ranges::is_sorted(run.items, {}, &workload::Item::due));
  }
}
