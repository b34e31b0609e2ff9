#include "takt/workload/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "rows.h"
#include "takt/core/quote.h"

namespace takt::workload {
namespace {

constexpr int32_t kHashBlockTokens = 512;  // Mooncake's

// JSON may have comments above it, and no table has a line that starts like this.
bool is_json(std::string_view text) {
  for (int line = 0; line < 100 && !text.empty(); ++line) {
    const std::string_view row = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(row.size() + 1, text.size()));
    if (trim(row).starts_with('{') || trim(row).starts_with("[{")) return true;
  }
  return false;
}

}  // namespace

Result<Trace> parse_trace(std::string_view bytes) {
  TAKT_ASSIGN_OR_RETURN(const std::string text, decode_text(bytes));
  if (trim(text).empty()) return invalid_argument("it is empty");
  TAKT_ASSIGN_OR_RETURN(Rows rows, is_json(text) ? read_json_rows(text) : read_table_rows(text));
  if (rows.times.cells.empty()) return invalid_argument("it holds no requests");
  if (std::ssize(rows.times.cells) > kMaxRequests) {
    return invalid_argument(fmt::format("it holds over {} requests", kMaxRequests));
  }
  TAKT_ASSIGN_OR_RETURN(const auto times, read_times(rows));
  TAKT_ASSIGN_OR_RETURN(const auto inputs, read_counts(rows.inputs, rows.decimal_comma_possible));
  TAKT_ASSIGN_OR_RETURN(const auto outputs, read_counts(rows.outputs, rows.decimal_comma_possible));

  Trace trace{.prefix_block_tokens = kHashBlockTokens, .notes = std::move(rows.notes)};
  int64_t empty = 0;
  for (size_t row = 0; row < times.size(); ++row) {
    empty += inputs[row] == 0 || outputs[row] == 0 ? 1 : 0;
    trace.items.push_back({.due = times[row],
                           .input_tokens = std::max(inputs[row], 1),
                           .output_tokens = std::max(outputs[row], 1),
                           .prefix_ids = std::move(rows.prefix_ids[row])});
  }
  if (empty > 0) {
    trace.notes.push_back(fmt::format(
        "{} of the trace's requests have no prompt or no output: they were given one token.",
        empty));
  }
  std::ranges::stable_sort(trace.items, {}, &Item::due);
  return trace;
}

Result<Trace> read_trace(const std::string& path) {
  TAKT_ASSIGN_OR_RETURN(const std::string bytes, read_file(path));
  Result<Trace> trace = parse_trace(bytes);
  if (!trace.ok()) return trace.status().within(quote(path));
  trace->name = std::filesystem::path(path).filename().string();
  return trace;
}

}  // namespace takt::workload
