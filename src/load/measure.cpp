#include "takt/load/measure.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <thread>

#include "curl_request.h"
#include "takt/load/cancel_metrics.h"

namespace takt::load {
namespace {

using report::Outcome;
using workload::Workload;

constexpr int32_t kWarmupTokens = 16;
constexpr int32_t kSoloRequests = 3;
constexpr Duration kNoticeableStall = std::chrono::milliseconds(100);

double thread_cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) / 1e9);
}

// The workload's first requests, one at a time.
Workload one_by_one(const Workload& workload, std::string name, int32_t count) {
  Workload solo{.name = std::move(name),
                .classes = workload.classes,
                .concurrency = 1,
                .prefix_block_tokens = workload.prefix_block_tokens};
  for (int32_t i = 0; i < count; ++i)
    solo.items.push_back(workload.items[i % workload.items.size()]);
  return solo;
}

// Unset where the run will cancel nothing, or there is nowhere to ask.
Result<std::optional<std::string>> metrics_url_of(const Experiment& experiment) {
  if (experiment.metrics_url) {
    TAKT_ASSIGN_OR_RETURN(const std::string url, root_url(*experiment.metrics_url));
    return url.ends_with("/metrics") ? url : url + "/metrics";
  }
  const Patience& patience = experiment.patience;
  const bool cancels = patience.cancel_fraction > 0 || patience.deadline != Patience().deadline;
  const Result<std::string> root = root_url(experiment.client.endpoint.url);
  if (!cancels || !root.ok()) return std::optional<std::string>();
  return *root + "/metrics";
}

class Bench {
 public:
  Bench(const Experiment& experiment, Client& client, const OnProgress& on_progress,
        report::Report& report)
      : experiment_(experiment),
        info_(client.info()),
        driver_(client, on_progress),
        report_(report),
        spec_(experiment.spec) {
    spec_.max_context = info_.max_context.value_or(spec_.max_context);
  }

  Status run(const std::optional<std::string>& metrics_url) {
    const Result<CancelMetrics> before = read_metrics(metrics_url);
    if (experiment_.metrics_url) TAKT_RETURN_IF_ERROR(before.status());
    Status status = experiment_.find_capacity ? search() : run_scenario();
    describe();
    add_cancels(metrics_url, before);
    if (driver_.longest_stall() > kNoticeableStall) {
      report_.warnings.push_back(fmt::format(
          "The generator fell behind by up to {:.0f} ms while reading, so some waits are its own.",
          to_milliseconds(driver_.longest_stall())));
    }
    if (!driver_.interrupted()) return status;
    report_.warnings.emplace_back("It was interrupted: these figures cover what had been sent.");
    return cancelled("interrupted");
  }

 private:
  void warm_up(const Workload& workload) {
    if (!workload.wants_warmup || std::exchange(warm_, true)) return;
    Workload warmup = one_by_one(workload, "warm-up", experiment_.warmup);
    for (workload::Item& item : warmup.items) {
      item.output_tokens = std::min(item.output_tokens, kWarmupTokens);
    }
    run_unmeasured(warmup);
  }

  report::Run run_unmeasured(const Workload& workload) {
    report::Run run = driver_.run(workload, {.deadline = experiment_.patience.deadline});
    unmeasured_ += std::ssize(run.records);
    return run;
  }

  // Tokens are stamped when this thread gets to them, so a busy thread stamps them late.
  report::Run run_measured(const Workload& workload) {
    warm_up(workload);
    const TimePoint start = Clock::now();
    const double cpu_start = thread_cpu_seconds();
    report::Run run = driver_.run(
        workload, experiment_.patience,
        experiment_.find_capacity ? std::optional(experiment_.judgement) : std::nullopt);
    const double seconds = to_seconds(Clock::now() - start);
    const double busy = (thread_cpu_seconds() - cpu_start) / seconds;
    if (seconds > 1 && busy > 0.8 && !std::exchange(warned_busy_, true)) {
      report_.warnings.push_back(fmt::format(
          "The generator was busy for {:.0f}% of the run {}, so it may have stamped tokens late. "
          "Share the load between several, and pool their --records.",
          100 * busy, run.name));
    }
    return run;
  }

  Status run_scenario() {
    for (int32_t round = 0; round < experiment_.repeat && !driver_.interrupted(); ++round) {
      workload::Spec spec = spec_;
      spec.seed += round;
      TAKT_ASSIGN_OR_RETURN(std::vector<Workload> workloads, build(spec));
      for (Workload& workload : workloads) {
        if (experiment_.repeat > 1) workload.name += fmt::format(" #{}", round + 1);
        report::Run run = run_measured(workload);
        if (!run.records.empty()) report_.runs.push_back(std::move(run));
      }
    }
    return {};
  }

  // A few requests alone tell where to start, and how far down it is worth going: at a hundredth
  // of one user's pace requests hardly ever meet, and a run takes very long.
  Result<report::CapacitySearch> bound_search() {
    TAKT_ASSIGN_OR_RETURN(const Workload sample, build_at_rate(spec_, 1));
    warm_up(sample);
    const report::Summary solo = summarise(
        run_unmeasured(one_by_one(sample, "alone", kSoloRequests)), experiment_.judgement);
    const double pace = solo.e2e_ms.mean > 0 ? 1000 / solo.e2e_ms.mean : 1;
    double first = spec_.rate.value_or(pace);
    if (spec_.trace) {
      TAKT_ASSIGN_OR_RETURN(const std::vector<Workload> replay, build(spec_));
      first = replay.front().rate.value_or(pace);
    }
    const bool hopeless = solo.met == 0 && solo.judged > 0;
    return report::CapacitySearch{.first_rate = first,
                                  .least_rate = std::min(first, hopeless ? pace : pace / 100)};
  }

  Status search() {
    TAKT_ASSIGN_OR_RETURN(const report::CapacitySearch bounds, bound_search());
    const auto run_at = [&](double rate) -> Result<report::Run> {
      TAKT_ASSIGN_OR_RETURN(const Workload workload, build_at_rate(spec_, rate));
      report::Run run = run_measured(workload);
      const bool refused = std::ranges::all_of(run.records, [](const report::Record& record) {
        return record.outcome == Outcome::kInvalid || record.unreachable;
      });
      if (!driver_.interrupted() && !refused) return run;
      run.headline = report_.runs.empty();
      if (!run.records.empty()) report_.runs.push_back(std::move(run));
      return unavailable("the search ended early: the server took no request of a whole run");
    };
    TAKT_ASSIGN_OR_RETURN(report_.capacity,
                          find_capacity(bounds, experiment_.judgement, run_at, report_.runs));
    return {};
  }

  void describe() {
    const std::string& url = experiment_.client.endpoint.url;
    const Patience& patience = experiment_.patience;
    report_.title = fmt::format("takt bench: {}", info_.model.value_or(url));
    report_.simulated = info_.simulated;
    report_.judgement = experiment_.judgement;
    report_.workload = report::describe(spec_);
    const auto add = [&](const char* key, const char* label, report::Value value) {
      report_.workload.push_back({key, label, std::move(value)});
    };
    for (report::Fact& fact : report_.workload) {
      if (experiment_.find_capacity && fact.label == "Arrivals") fact.value = "open loop, searched";
    }
    add("url", "Server", url);
    add("model", "", report::value_of(info_.model));
    const char* text_form = experiment_.client.chat ? "chat" : "text";
    add("prompts", "Prompts sent as", info_.sends_ids ? "token ids" : text_form);
    add("warmup_requests", "Warm-up requests", unmeasured_);
    add("deadline_s", "", to_seconds(patience.deadline));
    add("retries", "", patience.retries);
    add("cancel_fraction", "", patience.cancel_fraction);
    add("repeat", "", experiment_.repeat);
  }

  // Metrics need no key, and may be on another host than the key is meant for.
  Result<CancelMetrics> read_metrics(const std::optional<std::string>& url) const {
    if (!url) return not_found("no --metrics-url");
    TAKT_ASSIGN_OR_RETURN(const Reply reply,
                          fetch({.ca_cert = experiment_.client.endpoint.ca_cert}, *url));
    if (reply.status != 200) return unavailable(fmt::format("{}: HTTP {}", *url, reply.status));
    return parse_cancel_metrics(reply.body);
  }

  void add_cancels(const std::optional<std::string>& url, const Result<CancelMetrics>& before) {
    double cancels = 0;
    for (const report::Run& run : report_.runs) {
      cancels += static_cast<double>(
          std::ranges::count(run.records, Outcome::kCancelled, &report::Record::outcome));
    }
    if (!before.ok() || !before->tokens_after) {
      report_.sections.push_back(cancel_section({}, {}));
      if (experiment_.patience.cancel_fraction == 0) return;
      report_.warnings.emplace_back(
          "What the cancels cost was not measured: that needs a takt server's --metrics-url.");
      return;
    }
    // The last cancels may still be on their way. One that crossed the last token never counts.
    Result<CancelMetrics> after = read_metrics(url);
    for (int i = 0; i < 10 && after.ok() && after->stops() < before->stops() + cancels; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      after = read_metrics(url);
    }
    report_.sections.push_back(after.ok() ? cancel_section(*before, *after)
                                          : cancel_section({}, {}));
  }

  const Experiment& experiment_;
  const ServerInfo& info_;
  Driver driver_;
  report::Report& report_;
  workload::Spec spec_;
  int64_t unmeasured_ = 0;
  bool warm_ = false;
  bool warned_busy_ = false;
};

}  // namespace

Status measure(const Experiment& experiment, const OnProgress& on_progress,
               report::Report& report) {
  TAKT_ASSIGN_OR_RETURN(const std::optional<std::string> metrics_url, metrics_url_of(experiment));
  TAKT_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, connect(experiment.client));
  return Bench(experiment, *client, on_progress, report).run(metrics_url);
}

}  // namespace takt::load
