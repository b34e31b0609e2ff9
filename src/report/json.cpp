#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "digest.h"
#include "takt/core/version.h"

namespace takt::report {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json json_of(const Value& value) {
  if (const auto* number = std::get_if<double>(&value)) return *number;
  if (const auto* whole = std::get_if<int64_t>(&value)) return *whole;
  if (const auto* yes = std::get_if<bool>(&value)) return *yes;
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  return nullptr;
}

// Three decimals are a microsecond.
Json json_of(const Distribution& d) {
  Json json;
  for (const auto& [key, value] :
       {std::pair("mean", d.mean), std::pair("p50", d.p50), std::pair("p90", d.p90),
        std::pair("p95", d.p95), std::pair("p99", d.p99), std::pair("max", d.max)}) {
    json[key] = d.samples > 0 ? Json(std::round(value * 1000) / 1000) : Json();
  }
  return json;
}

void add_summary(const Summary& summary, Json& json) {
  json["requests"]["attempted"] = summary.attempted;
  json["requests"]["admitted"] = summary.admitted;
  for (size_t i = 0; i < kOutcomeNames.size(); ++i) {
    json["requests"][kOutcomeNames.at(i)] = summary.outcomes.at(i);
  }
  Json samples;
  for (const Measure& measure : kMeasures) {
    json[measure.key] = json_of(summary.*measure.of);
    const std::string_view key = measure.key;
    if (key.ends_with("_ms"))
      samples[key.substr(0, key.size() - 3)] = (summary.*measure.of).samples;
  }
  json["samples"] = samples;
  json["duration_s"] = summary.attempted > 0 ? Json(summary.seconds) : Json();
  json["offered_rps"] = or_null(summary.offered_rps);
  json["achieved_rps"] = or_null(summary.achieved_rps);
  json["goodput_rps"] = or_null(summary.goodput_rps);
  json["output_tokens_per_s"] = or_null(summary.output_tokens_per_s);
  json["output_tokens_per_s_per_user"] = or_null(summary.output_tokens_per_s_per_user);
  json["total_tokens_per_s"] = or_null(summary.total_tokens_per_s);
  json["attainment"] = or_null(summary.attainment);
  json["passed"] = summary.attainment ? Json(summary.passed) : Json();
  json["prefix_hit_rate"] = or_null(summary.prefix_hit_rate);
  json["finish_reasons"] = Json::object();
  for (const auto& [reason, counts] : summary.finish_reasons) {
    json["finish_reasons"][reason]["requests"] = counts.requests;
    json["finish_reasons"][reason]["output_tokens"] = counts.output_tokens;
  }
  json["errors"] = Json::object();
  for (const auto& [error, count] : summary.errors) json["errors"][error] = count;
}

// Follows "a.b", making objects on the way.
Json& place(Json& root, std::string_view key) {
  Json* at = &root;
  while (!key.empty()) {
    const std::string_view name = key.substr(0, key.find('.'));
    key.remove_prefix(std::min(name.size() + 1, key.size()));
    at = &(*at)[name];
  }
  return *at;
}

void add_facts(const std::vector<Fact>& facts, Json& json) {
  for (const Fact& fact : facts) {
    if (!fact.key.empty()) place(json, fact.key) = json_of(fact.value);
  }
}

void add_section(const Section& section, Json& json) {
  add_facts(section.facts, json);
  for (const Table& table : section.tables) {
    if (table.key.empty()) continue;
    Json rows = Json::array();
    for (const std::vector<Value>& row : table.rows) {
      Json object = Json::object();
      for (size_t i = 0; i < table.columns.size(); ++i) {
        if (!table.columns[i].key.empty()) place(object, table.columns[i].key) = json_of(row.at(i));
      }
      rows.push_back(std::move(object));
    }
    place(json, table.key) = std::move(rows);
  }
}

Json json_of(const Judgement& judgement) {
  const auto milliseconds = [](std::optional<Duration> time) {
    return time ? Json(to_milliseconds(*time)) : Json();
  };
  Json json;
  json["ttft_ms"] = milliseconds(judgement.ttft);
  json["itl_ms"] = milliseconds(judgement.max_gap);
  json["tpot_ms"] = milliseconds(judgement.tpot);
  json["e2e_ms"] = milliseconds(judgement.e2e);
  json["attainment"] = judgement.attainment;
  return json;
}

void add_parts(const Digest& digest, Json& json) {
  json["classes"] = Json::object();
  for (const auto& [name, summary] : digest.classes) add_summary(summary, json["classes"][name]);
  json["runs"] = Json::array();
  for (size_t i = 0; i < digest.runs.size(); ++i) {
    const Run& run = digest.report.runs[i];
    Json one;
    one["name"] = run.name;
    one["rate"] = or_null(run.rate);
    one["concurrency"] = run.concurrency > 0 ? Json(run.concurrency) : Json();
    one["headline"] = run.headline;
    add_summary(digest.runs[i], one);
    json["runs"].push_back(std::move(one));
  }
}

}  // namespace

std::string to_json(const Digest& digest) {
  const Report& report = digest.report;
  Json json;
  json["schema"] = kSchema;
  json["takt"] = version();
  json["simulated"] = report.simulated;
  json["workload"] = Json::object();
  add_facts(report.workload, json["workload"]);
  json["targets"] = json_of(report.judgement);
  add_summary(digest.headline, json);
  json["output_tokens_per_s_per_gpu"] = or_null(digest.output_tokens_per_s_per_gpu());
  json["capacity_rps"] = report.capacity ? Json(report.capacity->rate) : Json();
  json["lowest_failing_rps"] = report.capacity ? or_null(report.capacity->failing_rate) : Json();
  json["gpus"] = or_null(report.gpus);
  json["nodes"] = or_null(report.nodes);
  json["replicas"] = or_null(report.replicas);
  json["tensor_parallel_size"] = or_null(report.tensor_parallel_size);
  json["warnings"] = digest.warnings;
  for (const Section& section : report.leading_sections) add_section(section, json);
  for (const Section& section : report.sections) add_section(section, json);
  add_parts(digest, json);
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace takt::report
