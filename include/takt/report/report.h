#pragma once

// The one report of `takt bench` and `takt plan`. Its strings are plain text: each form of output
// escapes them itself.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "takt/report/capacity.h"
#include "takt/report/record.h"
#include "takt/report/summary.h"
#include "takt/workload/workload.h"

namespace takt::report {

// The first is "not measured": null in JSON, a dash elsewhere.
using Value = std::variant<std::monostate, bool, int64_t, double, std::string>;

template <typename T>
Value value_of(const std::optional<T>& value) {
  return value ? Value(*value) : Value();
}

// Three significant digits, or all the whole ones, with commas between thousands.
std::string format_number(double value);

struct Fact {
  std::string key;    // its place in the JSON, such as "fit.kv_tokens"; empty leaves it out there
  std::string label;  // empty leaves it out of the table and the page
  Value value;
  std::string unit;  // "%" shows a share of 0.5 as 50%
};

struct Column {
  std::string key;
  std::string heading;
  bool share = false;  // shows 0.5 as 50%
};

struct Table {
  std::string key;  // as a fact's; the JSON is an array with an object for each row
  std::vector<Column> columns;
  std::vector<std::vector<Value>> rows;
};

struct Series {
  enum class Style : uint8_t { kLine, kLineAndDots, kDots };

  std::string name;
  std::vector<std::pair<double, double>> points;
  Style style = Style::kLineAndDots;
};

// A dashed line across a chart, such as a target.
struct Rule {
  std::string label;
  double value = 0;
  bool vertical = false;
};

struct Chart {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Series> series;
  std::vector<Rule> rules;
  bool log_x = false;
  bool log_y = false;
};

// Charts appear on the page only.
struct Section {
  std::string title;
  std::vector<Fact> facts;
  std::vector<Table> tables;
  std::vector<Chart> charts;
  std::vector<std::string> notes;
};

struct Report {
  std::string title;
  bool simulated = false;
  std::vector<Fact> workload;  // describe() and whatever else; keys are inside "workload"
  Judgement judgement;
  std::vector<Run> runs;  // with none, every measured figure is null
  std::optional<Capacity> capacity;
  std::optional<int64_t> gpus;
  std::optional<int64_t> nodes;
  std::optional<int64_t> replicas;
  std::optional<int64_t> tensor_parallel_size;
  std::optional<int64_t> gpus_in_runs;  // what output_tokens_per_s_per_gpu divides by
  // In the JSON their facts are set last, so one may replace a standard key.
  std::vector<Section> leading_sections;  // before the runs' figures
  std::vector<Section> sections;          // after them
  std::vector<std::string> warnings;      // beside those that the records themselves raise
};

std::vector<Fact> describe(const workload::Spec& spec);

struct Rendered {
  std::string text;
  std::string json;
  std::string html;
};

Rendered render(const Report& report);

// The runs as JSON lines: one that opens each, then one for each of its requests.
std::string format_records(const Report& report);
// Adds saved runs to a report. One simulated run makes it simulated.
Status add_records(std::string_view text, Report& report);

// Two JSON reports side by side, as a report of its own.
Result<Report> compare(const std::string& name_a, std::string_view json_a,
                       const std::string& name_b, std::string_view json_b);

}  // namespace takt::report
