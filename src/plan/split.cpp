#include "split.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <set>
#include <string>
#include <vector>

namespace takt::plan {
namespace {

using report::Distribution;
using report::Section;
using workload::Workload;

constexpr int32_t kMostServers = 64;  // they are simulated together, and a server lists no more
constexpr int kMostSavings = 4;       // smaller fleets to try

struct Trial {
  int32_t servers = 0;
  int32_t prefill = 0;  // of them
  report::Summary summary;
  Usage usage;
  bool passes = false;

  double attainment() const { return summary.attainment.value_or(0); }
};

// The time that went to the prompts which prefill servers would take.
double long_prompts_seconds(const Setup& setup, const Workload& workload, const Usage& usage) {
  double long_tokens = 0;
  double tokens = 0;
  for (const workload::Item& item : workload.items) {
    if (item.input_tokens > setup.replica.max_model_len) continue;
    tokens += item.input_tokens;
    if (item.input_tokens >= setup.settings.prefill_min_tokens) long_tokens += item.input_tokens;
  }
  return long_tokens > 0 ? long_tokens / tokens * usage.prefill_seconds : 0;
}

class Comparison {
 public:
  Comparison(const Question& question, const Setup& setup, const Workload& workload, double share)
      : question_(question), setup_(setup), workload_(workload), share_(share) {}

  // With each of `counts` of prefill servers, and with those near their share of the work.
  Result<std::vector<Trial>> try_fleet(int32_t servers, std::set<int32_t> counts) const {
    const auto even = static_cast<int32_t>(std::lround(share_ * servers));
    const int32_t step = std::max(servers / 8, 1);
    for (const int32_t count : {even - step, even, even + step}) {
      counts.insert(std::clamp(count, 1, servers - 1));
    }
    std::vector<std::future<Result<Trial>>> running;
    running.reserve(counts.size());
    for (const int32_t count : counts) {
      running.push_back(std::async(std::launch::async, &Comparison::run, this, servers, count));
    }
    std::vector<Trial> trials;
    for (auto& future : running) {
      TAKT_ASSIGN_OR_RETURN(trials.emplace_back(), future.get());
    }
    return trials;
  }

  // With targets, more requests must meet them. Without, the worst gaps must fall at little cost.
  bool beats(const Trial& split, const Trial& other) const {
    if (question_.judgement.has_targets()) return split.attainment() > other.attainment() + 0.005;
    const report::Summary& a = split.summary;
    const report::Summary& b = other.summary;
    return a.max_gap_ms.p99 < 0.9 * b.max_gap_ms.p99 && a.ttft_ms.p99 <= 1.1 * b.ttft_ms.p99 &&
           a.output_tokens_per_s.value_or(0) >= 0.98 * b.output_tokens_per_s.value_or(0);
  }

 private:
  Result<Trial> run(int32_t servers, int32_t prefill) const {
    Setup setup = setup_;
    setup.prefill_replicas = prefill;
    TAKT_ASSIGN_OR_RETURN(const Replay replay,
                          simulate(question_, setup, workload_, servers - prefill));
    return Trial{.servers = servers,
                 .prefill = prefill,
                 .summary = report::summarise(replay.run, question_.judgement),
                 .usage = replay.usage,
                 .passes = report::passes(replay.run, question_.judgement)};
  }

  const Question& question_;
  const Setup& setup_;
  const Workload& workload_;
  double share_;
};

report::Table table_of(const std::vector<Trial>& trials) {
  report::Table table{.key = "split.options",
                      .columns = {{"replicas", "Replicas"},
                                  {"prefill_replicas", "Prefill servers"},
                                  {"ttft_p50_ms", "TTFT p50"},
                                  {"ttft_p99_ms", "TTFT p99"},
                                  {"max_gap_p99_ms", "Worst gap p99"},
                                  {"output_tokens_per_s", "Tokens/s"},
                                  {"attainment", "Attainment", true},
                                  {"fallbacks", "Fallbacks"}}};
  for (const Trial& trial : trials) {
    const report::Summary& summary = trial.summary;
    table.rows.push_back({int64_t{trial.servers - trial.prefill}, int64_t{trial.prefill},
                          percentile(summary.ttft_ms, &Distribution::p50),
                          percentile(summary.ttft_ms, &Distribution::p99),
                          percentile(summary.max_gap_ms, &Distribution::p99),
                          report::value_of(summary.output_tokens_per_s),
                          report::value_of(summary.attainment), trial.usage.fallbacks});
  }
  return table;
}

}  // namespace

Result<Section> compare_splits(const Question& question, const Setup& setup,
                               const Workload& workload, const Fleet& fleet) {
  const double seconds = long_prompts_seconds(setup, workload, fleet.usage);
  if (seconds == 0 || fleet.servers() < 2 || !setup.settings.enable_prefix_caching)
    return Section();
  Section section{.title = "Separate prefill servers, on the same load"};
  if (fleet.servers() > kMostServers) {
    section.facts = {{"split.verdict", "Verdict", std::string("not compared")}};
    section.notes = {"Divide the fleet into groups of up to 64 servers, and plan one of them."};
    return section;
  }
  const double share = seconds / (fleet.usage.prefill_seconds + fleet.usage.decode_seconds);
  const Comparison comparison(question, setup, workload, share);
  TAKT_ASSIGN_OR_RETURN(std::vector<Trial> trials,
                        comparison.try_fleet(fleet.servers(), {0, fleet.prefill_replicas}));
  Trial best = trials.front();
  const bool was_sized = question.find_gpus && question.judgement.has_targets() && best.passes;
  for (const Trial& trial : trials) {
    if (!was_sized && comparison.beats(trial, trials.front()) && comparison.beats(trial, best))
      best = trial;
  }
  // A fleet that was sized to pass gains only by shrinking. A run ends, so servers that cannot keep
  // up with an open loop may still pass it.
  const int32_t least = workload.rate ? std::max(replicas_to_keep_up(setup, workload), 2) : 2;
  const double least_prefill = workload.rate.value_or(0) * seconds / std::ssize(workload.items);
  for (int i = 0; was_sized && i < kMostSavings && best.servers > least; ++i) {
    const int32_t servers = std::max(best.servers - std::max(best.servers / 16, 1), least);
    TAKT_ASSIGN_OR_RETURN(const std::vector<Trial> smaller, comparison.try_fleet(servers, {0}));
    trials.insert(trials.end(), smaller.begin(), smaller.end());
    const auto enough = std::ranges::find_if(smaller, [&](const Trial& trial) {
      return trial.passes && trial.prefill >= least_prefill;
    });
    if (smaller.front().passes || enough == smaller.end()) break;
    best = *enough;
  }

  const bool pays = best.prefill > 0;
  section.facts = {{"split.verdict", "Verdict", std::string(pays ? "they pay" : "they do not pay")},
                   {"split.replicas", pays ? "Replicas" : "", int64_t{best.servers - best.prefill}},
                   {"split.prefill_replicas", pays ? "Prefill servers" : "", int64_t{best.prefill}},
                   {"split.gpus_saved", was_sized ? "GPUs saved" : "",
                    int64_t{fleet.servers() - best.servers} * setup.gpus},
                   {"split.link_gb_per_s", "Link into a replica",
                    static_cast<double>(setup.settings.kv_link_bytes_per_second) / 1e9, "GB/s"}};
  section.tables = {table_of(trials)};
  section.notes = {"Times are in ms. kv-link-speed and prefill-min-tokens change the answer."};
  return section;
}

}  // namespace takt::plan
