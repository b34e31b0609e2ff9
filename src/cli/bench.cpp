#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "endpoint_options.h"
#include "options.h"
#include "takt/load/measure.h"
#include "takt/workload/trace.h"
#include "workload_options.h"

namespace takt {
namespace {

struct BenchOptions {
  WorkloadOptions workload;
  load::Experiment experiment{.client = {.endpoint = {.url = "grpc://127.0.0.1:50051"}}};
  std::vector<std::string> compared;
  std::vector<std::string> pooled;
};

// One line that is redrawn on a terminal, and otherwise a new one every few seconds.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  ~ProgressLine() {
    if (terminal_) static_cast<void>(std::fputs("\r\033[K", stderr));
  }

  void show(const load::RunProgress& progress) {
    if (!terminal_ && Clock::now() < next_at_) return;
    next_at_ = Clock::now() + std::chrono::seconds(5);
    const std::string line =
        fmt::format("{}{}: {} of {} requests ended, {} open, {} errors{}",
                    terminal_ ? "\r\033[K" : "", progress.name, progress.ended, progress.total,
                    progress.open, progress.errors, terminal_ ? "" : "\n");
    static_cast<void>(std::fputs(line.c_str(), stderr));
  }

 private:
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  TimePoint next_at_ = Clock::now() + std::chrono::seconds(1);
};

// From the first call on, one signal ends the run with its report. Before that there is nothing to
// lose, and a second signal means at once.
bool stop_was_asked() {
  static std::atomic<bool> asked = false;
  static bool listening = false;
  if (!std::exchange(listening, true)) {
    struct sigaction action{};
    action.sa_handler = [](int /*signal*/) { asked = true; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  }
  return asked;
}

Result<std::string> read_input(const std::string& path, const WorkloadOptions& options) {
  for (const auto& output : {options.json_path, options.html_path, options.records_path}) {
    std::error_code error;
    if (output && std::filesystem::equivalent(path, *output, error)) {
      return invalid_argument(quote(path) + " is named for two purposes");
    }
  }
  return workload::read_file(path);
}

Status compare_reports(const BenchOptions& options) {
  const std::vector<std::string>& paths = options.compared;
  if (paths.size() != 2) return invalid_argument("--compare takes two reports");
  TAKT_ASSIGN_OR_RETURN(const std::string a, read_input(paths[0], options.workload));
  TAKT_ASSIGN_OR_RETURN(const std::string b, read_input(paths[1], options.workload));
  TAKT_ASSIGN_OR_RETURN(const report::Report report, report::compare(paths[0], a, paths[1], b));
  return publish(report, options.workload);
}

Status pool_records(const BenchOptions& options) {
  report::Report report{.title = "takt bench: saved records",
                        .judgement = options.workload.judgement};
  for (const std::string& path : options.pooled) {
    TAKT_ASSIGN_OR_RETURN(const std::string text, read_input(path, options.workload));
    if (const Status added = add_records(text, report); !added.ok()) {
      return added.within(quote(path));
    }
    report.workload.push_back({"", "Records", path});
  }
  return publish(report, options.workload);
}

// A report of nothing but invalid requests measures the command line, not the server.
Status check_valid(const report::Report& report) {
  for (const report::Run& run : report.runs) {
    for (const report::Record& record : run.records) {
      if (record.outcome != report::Outcome::kInvalid) return {};
    }
  }
  return invalid_argument(
      fmt::format("every request was invalid: {}", report.runs.at(0).records.at(0).error));
}

Status measure_server(BenchOptions& options) {
  const WorkloadOptions& workload = options.workload;
  load::Experiment& experiment = options.experiment;
  experiment.spec = workload.spec;
  experiment.judgement = workload.judgement;
  experiment.find_capacity = workload.find_capacity;
  if (workload.find_capacity && !workload.judgement.has_targets()) {
    return invalid_argument("--find-capacity needs a target, such as --ttft-target 500ms");
  }
  if (workload.find_capacity && experiment.repeat > 1) {
    return invalid_argument(
        "--find-capacity and --repeat do not go together: raise --num-requests");
  }
  if (workload.has("--think-time") && workload.trace_path && !workload.spec.concurrency) {
    return invalid_argument("--think-time with --trace needs --concurrency");
  }

  report::Report report;
  Status measured;
  {
    ProgressLine line;
    const auto on_progress = [&line](const load::RunProgress& progress) {
      line.show(progress);
      return !stop_was_asked();
    };
    measured = load::measure(experiment, on_progress, report);
  }
  if (report.runs.empty()) return measured;
  TAKT_RETURN_IF_ERROR(publish(report, workload));
  TAKT_RETURN_IF_ERROR(check_valid(report));
  return measured;
}

Status bench(BenchOptions& options) {
  if (options.compared.empty() && options.pooled.empty()) {
    TAKT_RETURN_IF_ERROR(prepare(options.workload));
    return measure_server(options);
  }
  const bool comparing = !options.compared.empty();
  if (comparing && !options.pooled.empty()) {
    return invalid_argument("--compare and --from-records do not go together");
  }
  for (const std::string& name : options.workload.given) {
    if (name == "--json" || name == "--html") continue;
    if (!comparing && (name == "--attainment" || name == "--records")) continue;
    return invalid_argument(fmt::format("{} and {} do not go together",
                                        comparing ? "--compare" : "--from-records", name));
  }
  TAKT_RETURN_IF_ERROR(prepare(options.workload));
  return comparing ? compare_reports(options) : pool_records(options);
}

std::vector<Option> target_options(report::Judgement& judgement) {
  const auto target = [](std::string name, std::string help, std::optional<Duration>& value) {
    return duration_option(std::move(name), std::move(help), std::chrono::microseconds(1),
                           std::chrono::hours(24), value);
  };
  return {target("--ttft-target", "The longest wait for the first token", judgement.ttft),
          target("--itl-target", "The longest gap between two tokens", judgement.max_gap),
          target("--tpot-target", "The longest mean gap of an answer", judgement.tpot),
          target("--e2e-target", "The longest wait for the last token", judgement.e2e)};
}

std::vector<Option> request_options(load::Experiment& experiment) {
  load::ClientConfig& client = experiment.client;
  load::Patience& patience = experiment.patience;
  return {
      text_option("--model", "NAME", "Default: the first that the server lists", client.model),
      switch_option("--chat", "Send chats in place of plain completions", client.chat),
      text_option("--extra-body", "JSON", "Fields to set in each HTTP request; null removes one",
                  client.extra_body),
      integer_option("--warmup", "Unmeasured requests sent first. Default: 2", 0, 100'000,
                     experiment.warmup),
      duration_option("--deadline", "Give a request up this long after it was due. Default: 10m",
                      std::chrono::milliseconds(1), std::chrono::hours(24), patience.deadline),
      integer_option("--retries", "Further attempts after a refusal. Default: 0", 0, 1000,
                     patience.retries),
      number_option("--cancel-fraction",
                    "The share of users who leave half-way through the answer. Default: 0", 0, 1,
                    patience.cancel_fraction),
      text_option("--metrics-url", "URL",
                  "Where to read what cancels cost. Default: /metrics of an HTTP --url",
                  experiment.metrics_url),
      integer_option("--repeat", "Run so many times, and pool the requests. Default: 1", 1, 1000,
                     experiment.repeat)};
}

std::vector<Option> saved_result_options(BenchOptions& options) {
  const auto append_to = [](std::vector<std::string>& paths) {
    return [&paths](const std::string& path) {
      paths.push_back(path);
      return Status();
    };
  };
  return {{.name = "--compare",
           .value_name = "A.json B.json",
           .help = "Lay two reports of bench or plan side by side",
           .take = append_to(options.compared),
           .values = 2},
          {"--from-records", "FILE", "Report on saved records; repeat it to pool several",
           append_to(options.pooled)}};
}

}  // namespace

Command bench_command() {
  const auto options = std::make_shared<BenchOptions>();
  std::vector<Option> all = workload_options(options->workload);
  const auto add = [&all](const std::string& group, std::vector<Option> some) {
    for (Option& option : some) {
      option.group = group;
      all.push_back(std::move(option));
    }
  };
  add("Judgement", target_options(options->workload.judgement));
  add("Options", endpoint_options(options->experiment.client.endpoint));
  add("Requests", request_options(options->experiment));
  add("Saved results, in place of a server", saved_result_options(*options));
  return {.name = "bench",
          .summary = "Measure the latency and capacity of takt or any OpenAI-compatible server",
          .options = std::move(all),
          .run = [options](const SettingSources&) { return bench(*options); }};
}

}  // namespace takt
