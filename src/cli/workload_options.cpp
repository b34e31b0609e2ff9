#include "workload_options.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <limits>

#include "options.h"
#include "takt/workload/trace.h"

namespace takt {
namespace {

template <typename Value>
Option parsed_option(Option option, Result<Value> (*parse)(std::string_view), Value& target) {
  option.take = [parse, &target](const std::string& text) -> Status {
    TAKT_ASSIGN_OR_RETURN(target, parse(config::trim(text)));
    return {};
  };
  return option;
}

std::vector<Option> arrival_options(WorkloadOptions& options) {
  workload::Spec& spec = options.spec;
  return {
      number_option("--rate", "Open loop: requests a second, whatever the server does", 1e-4, 1e6,
                    spec.rate),
      number_option("--burstiness",
                    "The gamma shape of the gaps between arrivals: 1 is Poisson, less is burstier, "
                    "100 is nearly even. Default: 1",
                    0.01, 1e6, spec.burstiness),
      integer_option("--concurrency",
                     "Closed loop: users who each wait for their answer. Default: 1", 1, 1'000'000,
                     spec.concurrency),
      duration_option("--think-time", "A user's pause between requests. Default: 0s", Duration(),
                      std::chrono::hours(1), spec.think_time),
      text_option("--trace", "FILE", "Replay an Azure CSV, a Mooncake JSONL or a request log",
                  options.trace_path),
      number_option("--speedup", "Replay the trace this many times faster. Default: 1", 1e-4, 1e6,
                    spec.speedup),
      integer_option("--num-requests",
                     "Requests in each run. Default: all of a trace; otherwise the most of 100, "
                     "20 s of arrivals and 4 a user",
                     1, workload::kMaxRequests, spec.num_requests),
      parsed_option({"--scenario", "NAME",
                     "steady, baseline, ramp, burst, mixed, cold or all. Default: steady"},
                    workload::parse_scenario, spec.scenario),
      integer_option("--seed", "Fixes the arrivals and lengths. Default: 0", 0,
                     std::numeric_limits<int64_t>::max(), spec.seed)};
}

std::vector<Option> length_options(workload::Spec& spec) {
  return {parsed_option({"--input-len", "TOKENS",
                         "Prompt tokens: N, LEAST-MOST or lognormal:MEAN,SIGMA. Default: " +
                             format_lengths(spec.input)},
                        workload::parse_lengths, spec.input),
          parsed_option({"--output-len", "TOKENS",
                         "Output tokens, spelt the same. Default: " + format_lengths(spec.output)},
                        workload::parse_lengths, spec.output),
          integer_option("--prefix-len", "So many of each prompt's tokens are shared. Default: 0",
                         0, workload::kMaxTokens, spec.prefix_tokens),
          integer_option("--num-prefixes", "How many different shared prefixes. Default: 1", 1,
                         workload::kMaxRequests, spec.prefixes),
          integer_option("--long-input-len",
                         "The long prompts of the scenario mixed. Default: 8 times the others", 1,
                         workload::kMaxTokens, spec.long_input_tokens)};
}

Status check_combination(const WorkloadOptions& options) {
  for (const auto& [one, other] :
       {std::pair("--rate", "--concurrency"), std::pair("--rate", "--trace"),
        std::pair("--burstiness", "--concurrency"), std::pair("--burstiness", "--trace"),
        std::pair("--think-time", "--rate"), std::pair("--speedup", "--concurrency"),
        std::pair("--find-capacity", "--concurrency"), std::pair("--input-len", "--trace"),
        std::pair("--output-len", "--trace"), std::pair("--prefix-len", "--trace")}) {
    if (options.has(one) && options.has(other)) {
      return invalid_argument(std::string(one) + " and " + other + " do not go together");
    }
  }
  for (const auto& [one, needed] :
       {std::pair("--speedup", "--trace"), std::pair("--num-prefixes", "--prefix-len")}) {
    if (options.has(one) && !options.has(needed)) {
      return invalid_argument(std::string(one) + " needs " + needed);
    }
  }
  const workload::Spec& spec = options.spec;
  if (spec.prefix_tokens > spec.input.most) {
    return invalid_argument("--prefix-len is part of --input-len, and cannot be more");
  }
  if (spec.long_input_tokens && spec.scenario != workload::Scenario::kMixed &&
      spec.scenario != workload::Scenario::kAll) {
    return invalid_argument("--long-input-len needs --scenario mixed or all");
  }
  return {};
}

Status write_fault(const std::string& path, int error) {
  return invalid_argument("cannot write " + quote(path) + ": " +
                          std::generic_category().message(error));
}

Status check_writable(const std::string& path) {
  std::error_code error;
  if (path.empty()) return write_fault(path, ENOENT);
  if (std::filesystem::is_directory(path, error)) return write_fault(path, EISDIR);
  const std::filesystem::path nearest = std::filesystem::exists(path, error)
                                            ? std::filesystem::path(path)
                                            : std::filesystem::path(path).parent_path() / ".";
  return access(nearest.c_str(), W_OK) == 0 ? Status() : write_fault(path, errno);
}

Status check_outputs(const WorkloadOptions& options) {
  std::vector<std::filesystem::path> used;
  for (const auto* path :
       {&options.trace_path, &options.json_path, &options.html_path, &options.records_path}) {
    if (!*path) continue;
    std::error_code error;
    const auto whole =
        std::filesystem::weakly_canonical(std::filesystem::absolute(**path, error), error);
    if (!error && std::ranges::count(used, whole) > 0) {
      return invalid_argument(quote(**path) + " is named for two purposes");
    }
    used.push_back(whole);
    if (path != &options.trace_path && **path != "-") TAKT_RETURN_IF_ERROR(check_writable(**path));
  }
  return {};
}

Status write(const std::string& path, const std::string& content) {
  std::ofstream file;
  if (path != "-") file.open(path, std::ios::binary);
  std::ostream& out = path == "-" ? std::cout : file;
  if (out << content << std::flush) return {};
  return internal_error(write_fault(path, errno).message());
}

}  // namespace

bool WorkloadOptions::has(const std::string& name) const {
  return std::ranges::count(given, name) > 0;
}

std::vector<Option> workload_options(WorkloadOptions& options) {
  std::vector<Option> all;
  const auto add = [&](const std::string& group, std::vector<Option> some) {
    for (Option& option : some) {
      option.group = group;
      option.take = [&options, name = option.name, take = option.take](const std::string& text) {
        options.given.push_back(name);
        return take(text);
      };
      all.push_back(std::move(option));
    }
  };
  add("Workload", arrival_options(options));
  add("Workload", length_options(options.spec));
  add("Judgement",
      {number_option("--attainment",
                     "The share of requests that must meet the targets. Default: 0.99", 0.01, 1,
                     options.judgement.attainment),
       switch_option("--find-capacity", "Search for the highest rate that reaches the attainment",
                     options.find_capacity)});
  add("Output", {text_option("--json", "FILE", "Write the report as JSON; - is standard output",
                             options.json_path),
                 text_option("--html", "FILE", "Write it as a page with charts", options.html_path),
                 text_option("--records", "FILE", "Write a JSON line for each request",
                             options.records_path)});
  return all;
}

Status prepare(WorkloadOptions& options) {
  TAKT_RETURN_IF_ERROR(check_combination(options));
  TAKT_RETURN_IF_ERROR(check_outputs(options));
  if (options.trace_path) {
    TAKT_ASSIGN_OR_RETURN(workload::Trace trace, workload::read_trace(*options.trace_path));
    for (const std::string& note : trace.notes) std::cerr << "takt: " << note << '\n';
    options.spec.trace = std::make_shared<workload::Trace>(std::move(trace));
  }
  return {};
}

Status publish(const report::Report& report, const WorkloadOptions& options) {
  const report::Rendered rendered = report::render(report);
  // One file that cannot be written must not cost the others.
  Status first_fault;
  bool printed = false;
  const auto save = [&](const std::string& path, const std::string& content) {
    printed = printed || path == "-";
    if (Status written = write(path, content); first_fault.ok()) first_fault = std::move(written);
  };
  if (options.json_path) save(*options.json_path, rendered.json);
  if (options.html_path) save(*options.html_path, rendered.html);
  if (options.records_path) save(*options.records_path, report::format_records(report));
  if (!printed) save("-", rendered.text);
  return first_fault;
}

}  // namespace takt
