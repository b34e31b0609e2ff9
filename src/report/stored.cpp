// Reads back what was saved: per-request records, and reports to compare.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "digest.h"
#include "takt/core/quote.h"
#include "takt/workload/trace.h"

namespace takt::report {
namespace {

using Json = nlohmann::json;

constexpr int kRecordsVersion = 1;
constexpr size_t kMaxClasses = 64;

const Json& member(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string json_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string record_line(const Record& record, const Run& run) {
  std::string line = fmt::format(
      R"({{"class":{},"outcome":"{}","prompt_tokens":{},"asked_tokens":{},"output_tokens":{},)"
      R"("attempts":{})",
      json_text(run.classes.at(record.group)),
      kOutcomeNames.at(static_cast<size_t>(record.outcome)), record.prompt_tokens,
      record.asked_tokens, record.output_tokens, record.attempts);
  const auto add_time = [&](std::string_view key, std::optional<Duration> time) {
    if (time) line += fmt::format(R"(,"{}":{})", key, to_milliseconds(*time));
  };
  add_time("due_ms", record.due);
  add_time("ttft_ms", record.ttft());
  add_time("tpot_ms", record.tpot());
  add_time("max_gap_ms", record.max_gap());
  add_time("e2e_ms", record.e2e());
  add_time("ended_ms", record.ended - record.due);
  if (record.first_answer) add_time("first_answer_ms", *record.first_answer - record.due);
  add_time("queue_ms", record.queue);
  add_time("transfer_ms", record.transfer);
  add_time("send_lag_ms", record.send_lag);
  add_time("client_minus_server_ttft_ms", record.ttft_excess);
  if (record.cached_tokens) line += fmt::format(R"(,"cached_tokens":{})", *record.cached_tokens);
  if (!record.finish_reason.empty())
    line += R"(,"finish_reason":)" + json_text(record.finish_reason);
  if (!record.error.empty()) line += R"(,"error":)" + json_text(record.error);
  if (record.unreachable) line += R"(,"unreachable":true)";
  line += record.chunk_gaps ? R"(,"chunk_gaps_ms":[)" : R"(,"gaps_ms":[)";
  for (const float gap : record.gaps_ms) line += fmt::format("{},", gap);
  if (line.back() == ',') line.pop_back();
  return line + "]}\n";
}

// Reads the fields of one line, and remembers the first that is wrong.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(object) {}

  const Status& status() const { return status_; }

  void expect(bool holds, std::string_view key) {
    if (!holds && status_.ok()) status_ = invalid_argument(quote(key) + " is missing or wrong");
  }

  std::optional<double> number(std::string_view key, double least, double most) {
    const Json& value = member(object_, key);
    if (value.is_null()) return std::nullopt;
    const bool valid =
        value.is_number() && value.get<double>() >= least && value.get<double>() <= most;
    expect(valid, key);
    return valid ? value.get<double>() : 0;
  }

  std::optional<int32_t> count(std::string_view key) {
    const std::optional<double> value = number(key, 0, workload::kMaxTokens);
    return value ? std::optional(static_cast<int32_t>(*value)) : std::nullopt;
  }

  std::optional<Duration> time(std::string_view key, double least_ms = 0) {
    const std::optional<double> ms = number(key, least_ms, kMostMs);
    if (!ms) return std::nullopt;
    return std::chrono::round<Duration>(std::chrono::duration<double, std::milli>(*ms));
  }

  std::string text(std::string_view key) {
    const Json& value = member(object_, key);
    expect(value.is_null() || value.is_string(), key);
    return value.is_string() ? value.get<std::string>() : "";
  }

  std::vector<float> gaps(std::string_view key) {
    std::vector<float> gaps;
    for (const Json& gap : member(object_, key)) {
      const bool valid = gap.is_number() && gap.get<double>() >= 0 && gap.get<double>() <= kMostMs;
      expect(valid, key);
      gaps.push_back(valid ? gap.get<float>() : 0);
    }
    return gaps;
  }

  static constexpr double kMostMs = 2 * to_milliseconds(workload::kMaxSpan);

 private:
  const Json& object_;
  Status status_;
};

Result<Run> parse_run(const Json& json) {
  if (member(json, "takt_records") != kRecordsVersion) {
    return invalid_argument(fmt::format("this takt reads records of version {}", kRecordsVersion));
  }
  Fields fields(json);
  Run run{.name = fields.text("run"),
          .classes = {},
          .rate = fields.number("rate", 0, 1e18),
          .concurrency = fields.count("concurrency").value_or(0),
          .headline = member(json, "headline") != false,
          .on_curve = member(json, "on_curve") == true};
  for (const Json& name : member(json, "classes")) {
    fields.expect(name.is_string() && run.classes.size() < kMaxClasses, "classes");
    if (name.is_string()) run.classes.push_back(name.get<std::string>());
  }
  TAKT_RETURN_IF_ERROR(fields.status());
  return run;
}

Result<Record> parse_record(const Json& json, const Run& run) {
  Fields fields(json);
  const auto group = std::ranges::find(run.classes, fields.text("class"));
  const auto* outcome = std::ranges::find(kOutcomeNames, fields.text("outcome"));
  const std::optional<Duration> due = fields.time("due_ms");
  const std::optional<Duration> ttft = fields.time("ttft_ms");
  const std::optional<Duration> e2e = fields.time("e2e_ms");
  const std::optional<Duration> ended = fields.time("ended_ms", -Fields::kMostMs);
  const int32_t tokens = fields.count("output_tokens").value_or(0);
  fields.expect(group != run.classes.end(), "class");
  fields.expect(outcome != kOutcomeNames.end(), "outcome");
  fields.expect(due.has_value(), "due_ms");
  fields.expect(ttft.has_value() == (tokens > 0), ttft ? "output_tokens" : "ttft_ms");
  fields.expect(e2e.has_value() == (tokens > 0) && e2e >= ttft, "e2e_ms");
  TAKT_RETURN_IF_ERROR(fields.status());
  const bool chunks = json.contains("chunk_gaps_ms");
  Record record{.group = static_cast<int32_t>(group - run.classes.begin()),
                .outcome = static_cast<Outcome>(outcome - kOutcomeNames.begin()),
                .due = *due,
                .first_token = ttft ? *due + *ttft : Duration(),
                .last_token = e2e ? *due + *e2e : Duration(),
                .ended = *due + ended.value_or(e2e.value_or(Duration())),
                .prompt_tokens = fields.count("prompt_tokens").value_or(0),
                .asked_tokens = fields.count("asked_tokens").value_or(0),
                .output_tokens = tokens,
                .cached_tokens = fields.count("cached_tokens"),
                .queue = fields.time("queue_ms"),
                .transfer = fields.time("transfer_ms"),
                .gaps_ms = fields.gaps(chunks ? "chunk_gaps_ms" : "gaps_ms"),
                .finish_reason = fields.text("finish_reason"),
                .error = fields.text("error"),
                .attempts = fields.count("attempts").value_or(1),
                .send_lag = fields.time("send_lag_ms"),
                .first_answer = fields.time("first_answer_ms"),
                .ttft_excess = fields.time("client_minus_server_ttft_ms", -Fields::kMostMs),
                .chunk_gaps = chunks,
                .unreachable = member(json, "unreachable") == true};
  if (record.first_answer) *record.first_answer += *due;
  TAKT_RETURN_IF_ERROR(fields.status());
  return record;
}

Status add_line(std::string_view line, std::vector<Run>& runs, bool& simulated) {
  if (line.find_first_not_of(" \t") == std::string_view::npos) return {};
  const Json json = Json::parse(line, nullptr, false);
  if (json.contains("takt_records")) {
    TAKT_ASSIGN_OR_RETURN(Run run, parse_run(json));
    runs.push_back(std::move(run));
    simulated = simulated || member(json, "simulated") == true;
    return {};
  }
  if (runs.empty()) return invalid_argument("this is not a file that --records wrote");
  if (!json.is_object()) return invalid_argument("it is not a JSON object");
  TAKT_ASSIGN_OR_RETURN(Record record, parse_record(json, runs.back()));
  runs.back().records.push_back(std::move(record));
  return {};
}

Result<Json> parse_report(const std::string& name, std::string_view bytes) {
  const Result<std::string> text = workload::decode_text(bytes);
  Json json = text.ok() ? Json::parse(*text, nullptr, false) : Json();
  if (member(json, "schema").is_number() && member(json, "schema") > kSchema) {
    return invalid_argument(
        fmt::format("{} is from a newer takt; this one reads schema {}", quote(name), kSchema));
  }
  if (json.contains("comparison")) {
    return invalid_argument(quote(name) + " is a comparison, and has no figures of its own");
  }
  if (member(json, "schema") != kSchema || !member(json, "requests").is_object()) {
    return invalid_argument(
        fmt::format("{} is not a report of schema {} from --json", quote(name), kSchema));
  }
  return json;
}

class Comparison {
 public:
  Comparison(const Json& a, const Json& b) : a_(a), b_(b) {}

  // `inner` is empty for a figure at the top level.
  void add(std::string_view outer, std::string_view inner = "") {
    const std::optional<double> a = figure(a_, outer, inner);
    const std::optional<double> b = figure(b_, outer, inner);
    if (!a && !b) return;
    if (outer == "requests" && a == 0 && b == 0) return;
    std::vector<Value>& row = table_.rows.emplace_back(table_.columns.size());
    row[0] = fmt::format("{}{}{}", outer, inner.empty() ? "" : ".", inner);
    if (a) row[1] = *a;
    if (b) row[2] = *b;
    if (a && b && *a != 0) row[3] = (*b - *a) / std::abs(*a);
  }

  const Table& table() const { return table_; }

  std::vector<std::string> warnings() const {
    std::vector<std::string> warnings;
    std::string differing;
    for (const char* key :
         {"scenario", "trace", "rate", "burstiness", "concurrency", "speedup", "think_time_s",
          "input_len", "output_len", "prefix_len", "num_prefixes", "long_input_len", "prompts",
          "deadline_s", "retries", "cancel_fraction"}) {
      // Only a measurement has the last four.
      const bool in_both =
          member(a_, "workload").contains(key) && member(b_, "workload").contains(key);
      if (in_both && differ("workload", key))
        differing += std::string(differing.empty() ? "" : ", ") + key;
    }
    if (!differing.empty()) warnings.push_back("The workloads differ in " + differing + ".");
    if (std::ranges::any_of(std::array{"ttft_ms", "itl_ms", "tpot_ms", "e2e_ms", "attainment"},
                            [&](const char* key) { return differ("targets", key); })) {
      warnings.emplace_back("The targets differ, so attainment and capacity do not compare.");
    }
    for (const std::string key : {"prompt_tokens", "output_tokens"}) {
      const std::optional<double> a = figure(a_, key, "mean");
      const std::optional<double> b = figure(b_, key, "mean");
      if (!a || !b || std::abs(*a - *b) <= 0.02 * *a) continue;
      warnings.push_back(fmt::format("{} did less work: the mean of {} is {} in A and {} in B.",
                                     *a < *b ? "A" : "B", key, format_number(*a),
                                     format_number(*b)));
    }
    return warnings;
  }

 private:
  static std::optional<double> figure(const Json& report, std::string_view outer,
                                      std::string_view inner) {
    const Json& value =
        inner.empty() ? member(report, outer) : member(member(report, outer), inner);
    return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
  }

  bool differ(std::string_view outer, std::string_view inner) const {
    const Json& a = member(member(a_, outer), inner);
    const Json& b = member(member(b_, outer), inner);
    return a.is_structured() || b.is_structured() || a != b;  // comparing structures recurses
  }

  const Json& a_;
  const Json& b_;
  Table table_{"comparison",
               {{"figure", "Figure"}, {"a", "A"}, {"b", "B"}, {"change", "change", true}}};
};

}  // namespace

std::string format_records(const Report& report) {
  std::string text;
  for (const Run& run : report.runs) {
    text += fmt::format(R"({{"takt_records":{},"run":{},"classes":{},"rate":{},"concurrency":{},)"
                        "\"headline\":{},\"on_curve\":{},\"simulated\":{}}}\n",
                        kRecordsVersion, json_text(run.name), json_text(run.classes),
                        run.rate ? json_text(*run.rate) : "null", run.concurrency, run.headline,
                        run.on_curve, report.simulated);
    for (const Record& record : run.records) text += record_line(record, run);
  }
  return text;
}

Status add_records(std::string_view text, Report& report) {
  TAKT_ASSIGN_OR_RETURN(const std::string decoded, workload::decode_text(text));
  std::vector<Run> runs;
  std::string_view rest = decoded;
  for (int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    if (const Status added = add_line(line, runs, report.simulated); !added.ok()) {
      return added.within(fmt::format("line {}", number));
    }
  }
  if (runs.empty()) return invalid_argument("it holds no records");
  std::ranges::move(runs, std::back_inserter(report.runs));
  return {};
}

Result<Report> compare(const std::string& name_a, std::string_view json_a,
                       const std::string& name_b, std::string_view json_b) {
  TAKT_ASSIGN_OR_RETURN(const Json a, parse_report(name_a, json_a));
  TAKT_ASSIGN_OR_RETURN(const Json b, parse_report(name_b, json_b));
  Comparison comparison(a, b);
  comparison.add("requests", "attempted");
  for (const std::string_view outcome : kOutcomeNames) comparison.add("requests", outcome);
  for (const char* key : {"capacity_rps", "attainment", "offered_rps", "achieved_rps",
                          "goodput_rps", "output_tokens_per_s", "output_tokens_per_s_per_user",
                          "total_tokens_per_s", "prefix_hit_rate", "gpus"}) {
    comparison.add(key);
  }
  for (const Measure& measure : std::span(kMeasures).first(kLatencyMeasures)) {
    comparison.add(measure.key, "p50");
    comparison.add(measure.key, "p99");
  }
  for (const char* key : {"prompt_tokens", "output_tokens", "attempts"})
    comparison.add(key, "mean");

  const auto origin = [](const std::string& name, const Json& report) {
    return name + (member(report, "simulated") == true ? " (simulated)" : " (measured)");
  };
  return Report{
      .title = "takt bench: two reports compared",
      .simulated = member(a, "simulated") == true || member(b, "simulated") == true,
      .sections = {{.title = "From A to B",
                    .facts = {{"a", "A", origin(name_a, a)}, {"b", "B", origin(name_b, b)}},
                    .tables = {comparison.table()}}},
      .warnings = comparison.warnings()};
}

}  // namespace takt::report
