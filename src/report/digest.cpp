// What a report says about its runs.

#include "digest.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace takt::report {
namespace {

Value measured(const Distribution& distribution, double Distribution::* figure) {
  return distribution.samples > 0 ? Value(distribution.*figure) : Value();
}

std::string targets_text(const Judgement& judgement) {
  std::string text;
  const auto add = [&](std::string_view name, std::optional<Duration> target) {
    if (!target) return;
    text += fmt::format("{}{} {} ms", text.empty() ? "" : ", ", name,
                        format_number(to_milliseconds(*target)));
  };
  add("TTFT", judgement.ttft);
  add("worst gap", judgement.max_gap);
  add("TPOT", judgement.tpot);
  add("end to end", judgement.e2e);
  return text.empty() ? "none: a request need only succeed" : text;
}

std::string capacity_text(const Capacity& capacity) {
  if (!capacity.failing_rate) return "at least " + format_number(capacity.rate) + " requests/s";
  const std::string failing = format_number(*capacity.failing_rate);
  if (capacity.rate == 0) return "none: it misses even at " + failing + " requests/s";
  return format_number(capacity.rate) + " requests/s; it misses at " + failing;
}

std::string outcomes_text(const Summary& summary) {
  std::string text = format_value(summary.attempted, false) + " attempted";
  for (size_t i = 0; i < kOutcomeNames.size(); ++i) {
    if (i > 0 && summary.outcomes.at(i) == 0) continue;
    std::string name(kOutcomeNames.at(i));
    std::ranges::replace(name, '_', ' ');
    text += ", " + format_value(summary.outcomes.at(i), false) + " " + name;
  }
  return text;
}

std::string attainment_text(const Summary& summary, const Judgement& judgement) {
  if (!summary.attainment) return "-";
  return fmt::format("{} ({} of {}): {} the goal of {}", format_share(*summary.attainment),
                     format_value(summary.met, false), format_value(summary.judged, false),
                     summary.passed ? "reaches" : "misses", format_share(judgement.attainment));
}

Section result_section(const Digest& digest) {
  const Summary& summary = digest.headline;
  const Report& report = digest.report;
  Section section{.title = "Result"};
  const auto add = [&](std::string label, Value value, std::string unit = "") {
    if (std::holds_alternative<std::monostate>(value)) return;
    section.facts.push_back({"", std::move(label), std::move(value), std::move(unit)});
  };
  if (report.capacity) add("Capacity", capacity_text(*report.capacity));
  add("Targets", targets_text(report.judgement));
  add("Attainment", attainment_text(summary, report.judgement));
  add("Requests", outcomes_text(summary));
  add("Duration", summary.seconds, "s");
  add("Offered rate", value_of(summary.offered_rps), "requests/s");
  add("Achieved rate", value_of(summary.achieved_rps), "requests/s");
  add("Achieved within targets", value_of(summary.goodput_rps), "requests/s");
  add("Output, in total", value_of(summary.output_tokens_per_s), "tokens/s");
  add("Output, per user", value_of(summary.output_tokens_per_s_per_user), "tokens/s");
  add("Output, per GPU", value_of(digest.output_tokens_per_s_per_gpu()), "tokens/s");
  add("Prompt and output", value_of(summary.total_tokens_per_s), "tokens/s");
  add("Prefix cache hits", value_of(summary.prefix_hit_rate), "%");
  if (digest.headline_runs.size() > 1) {
    section.notes.push_back(
        fmt::format("These figures pool the requests of {} runs.", digest.headline_runs.size()));
  } else if (report.runs.size() > 1 && !digest.headline_runs.empty()) {
    section.notes.push_back(
        fmt::format("These are the figures of the run {}.", digest.headline_runs[0]->name));
  }
  return section;
}

Table distribution_table(const Summary& summary, bool times) {
  Table table{.columns = {{"", times ? "Milliseconds" : "Per request"}}};
  for (const char* heading : {"mean", "p50", "p90", "p95", "p99", "max", "samples"}) {
    table.columns.push_back({"", heading});
  }
  for (const Measure& measure : kMeasures) {
    const Distribution& d = summary.*measure.of;
    if (d.samples == 0 || measure.key.ends_with("_ms") != times) continue;
    // Without reasoning it repeats TTFT.
    if (measure.of == &Summary::first_answer_ms && d.mean == summary.ttft_ms.mean) continue;
    table.rows.push_back(
        {std::string(measure.label), d.mean, d.p50, d.p90, d.p95, d.p99, d.max, d.samples});
  }
  return table;
}

Section work_section(const Summary& summary) {
  Table finishes{.columns = {{"", "Finish reason"}, {"", "requests"}, {"", "mean output tokens"}}};
  for (const auto& [reason, counts] : summary.finish_reasons) {
    finishes.rows.push_back(
        {reason, counts.requests,
         static_cast<double>(counts.output_tokens) / static_cast<double>(counts.requests)});
  }
  Table errors{.columns = {{"", "Requests"}, {"", "error"}}};
  for (const auto& [error, count] : summary.errors) errors.rows.push_back({count, error});
  return {.title = "Work done", .tables = {distribution_table(summary, false), finishes, errors}};
}

Table breakdown_table(std::string heading) {
  return {.columns = {{"", std::move(heading)},
                      {"", "requests"},
                      {"", "offered/s"},
                      {"", "achieved/s"},
                      {"", "TTFT p50"},
                      {"", "TTFT p99"},
                      {"", "TPOT p50"},
                      {"", "worst gap p99"},
                      {"", "tokens/s"},
                      {"", "attainment", true}}};
}

std::vector<Value> breakdown_row(const std::string& name, const Summary& summary) {
  return {name,
          summary.attempted,
          value_of(summary.offered_rps),
          value_of(summary.achieved_rps),
          measured(summary.ttft_ms, &Distribution::p50),
          measured(summary.ttft_ms, &Distribution::p99),
          measured(summary.tpot_ms, &Distribution::p50),
          measured(summary.max_gap_ms, &Distribution::p99),
          value_of(summary.output_tokens_per_s),
          value_of(summary.attainment)};
}

std::vector<Section> run_sections(const Digest& digest) {
  Table classes = breakdown_table("Class");
  for (const auto& [name, summary] : digest.classes) {
    classes.rows.push_back(breakdown_row(name, summary));
  }
  Table runs = breakdown_table("Run");
  std::vector<size_t> order(digest.runs.size() > 1 ? digest.runs.size() : 0);
  std::iota(order.begin(), order.end(), 0);
  if (digest.report.capacity) {
    std::ranges::sort(order, {}, [&](size_t i) { return digest.report.runs[i].rate.value_or(0); });
  }
  for (const size_t i : order) {
    runs.rows.push_back(breakdown_row(digest.report.runs[i].name, digest.runs[i]));
  }
  return {result_section(digest),
          {.title = "By run (times in ms)", .tables = {runs}, .charts = load_charts(digest)},
          {.title = "Latency of the requests that succeeded",
           .tables = {distribution_table(digest.headline, true)},
           .charts = distribution_charts(digest)},
          {.title = "By class (times in ms)", .tables = {classes}},
          {.title = "Timeline", .charts = timeline_charts(digest)},
          work_section(digest.headline)};
}

void summarise_runs(Digest& digest) {
  const Judgement& judgement = digest.report.judgement;
  std::vector<std::string> classes;
  for (const Run& run : digest.report.runs) {
    digest.runs.push_back(summarise(run, judgement));
    if (!run.headline) continue;
    digest.headline_runs.push_back(&run);
    digest.headline = digest.runs.back();
    for (const std::string& name : run.classes) {
      if (run.classes.size() > 1 && std::ranges::count(classes, name) == 0) classes.push_back(name);
    }
  }
  if (digest.headline_runs.size() > 1) digest.headline = summarise(digest.headline_runs, judgement);
  for (const std::string& name : classes) {
    digest.classes.emplace_back(name, summarise(digest.headline_runs, judgement, name));
  }
}

void gather_sections(Digest& digest) {
  const Report& report = digest.report;
  std::vector<Section>& sections = digest.sections;
  sections.push_back({.title = "Workload", .facts = report.workload});
  sections.insert(sections.end(), report.leading_sections.begin(), report.leading_sections.end());
  if (!report.runs.empty()) {
    for (Section& section : run_sections(digest)) sections.push_back(std::move(section));
  }
  sections.insert(sections.end(), report.sections.begin(), report.sections.end());
  for (Section& section : sections) {
    std::erase_if(section.facts, [](const Fact& fact) { return fact.label.empty(); });
    std::erase_if(section.tables, [](const Table& table) { return table.rows.empty(); });
  }
}

std::string load_text(const workload::Spec& spec) {
  if (spec.concurrency || (!spec.rate && !spec.trace)) {
    const std::string pause =
        fmt::format(", each thinking for {} s", format_number(to_seconds(spec.think_time)));
    return fmt::format("closed loop of {}{}", spec.concurrency.value_or(1),
                       spec.think_time > Duration::zero() ? pause : "");
  }
  if (!spec.rate) return fmt::format("replayed at {} times its speed", format_number(spec.speedup));
  std::string text = fmt::format("open loop, {} requests/s", format_number(*spec.rate));
  if (spec.trace) return text;
  if (spec.burstiness == 1) return text + ", Poisson";
  return fmt::format("{}, gamma of shape {}", text, format_number(spec.burstiness));
}

}  // namespace

std::optional<double> Digest::output_tokens_per_s_per_gpu() const {
  if (!headline.output_tokens_per_s || report.gpus_in_runs.value_or(0) <= 0) return std::nullopt;
  return *headline.output_tokens_per_s / static_cast<double>(*report.gpus_in_runs);
}

std::vector<Fact> describe(const workload::Spec& spec) {
  const bool traced = spec.trace != nullptr;
  const bool shares = spec.prefix_tokens > 0;
  const auto only = [](bool applies, Fact fact) {
    return applies ? std::move(fact) : Fact{.key = std::move(fact.key)};
  };
  return {{"scenario", "Scenario", std::string(scenario_name(spec.scenario))},
          only(traced, {"trace", "Trace", traced ? spec.trace->name : ""}),
          {"", "Arrivals", load_text(spec)},
          {"rate", "", value_of(spec.rate)},
          only(!traced && !spec.concurrency, {"burstiness", "", spec.burstiness}),
          {"concurrency", "", value_of(spec.concurrency)},
          {"think_time_s", "", to_seconds(spec.think_time)},
          only(traced, {"speedup", "", spec.speedup}),
          {"num_requests", "", value_of(spec.num_requests)},
          only(!traced, {"input_len", "Prompt", format_lengths(spec.input), "tokens"}),
          only(!traced, {"output_len", "Output", format_lengths(spec.output), "tokens"}),
          {"long_input_len", "", value_of(spec.long_input_tokens)},
          only(shares, {"prefix_len", "Shared prefix", spec.prefix_tokens, "tokens"}),
          only(shares, {"num_prefixes", "Different prefixes", spec.prefixes}),
          {"seed", "", static_cast<int64_t>(spec.seed)}};
}

Rendered render(const Report& report) {
  Digest digest{.report = report};
  summarise_runs(digest);
  digest.warnings = warnings_of(digest);
  gather_sections(digest);
  return {.text = to_text(digest), .json = to_json(digest), .html = to_html(digest)};
}

}  // namespace takt::report
