// Reasons to distrust a report's figures.

#include <fmt/core.h>

#include <algorithm>

#include "digest.h"

namespace takt::report {
namespace {

using Warnings = std::vector<std::string>;

// By nearest rank, the p-th percentile of fewer than 100 / (100 - p) samples is their maximum.
void check_samples(std::string_view what, int64_t samples, Warnings& warnings) {
  if (samples == 0 || samples >= 100) return;
  const char* percentiles = samples < 20 ? "p95 and p99" : "p99";
  warnings.push_back(fmt::format(
      "The sample is too small for {}: {} has {} of the 100 that p99 needs to differ from the "
      "maximum.",
      samples < 10 ? "p90, p95 and p99" : percentiles, what, samples));
}

void check_samples(const Digest& digest, Warnings& warnings) {
  const Measure* fewest = nullptr;
  const auto samples = [&](const Measure& measure) {
    return (digest.headline.*measure.of).samples;
  };
  for (const Measure& measure : std::span(kMeasures).first(kLatencyMeasures)) {
    if (samples(measure) > 0 && (fewest == nullptr || samples(measure) < samples(*fewest))) {
      fewest = &measure;
    }
  }
  const size_t before = warnings.size();
  if (fewest != nullptr) check_samples(fewest->label, samples(*fewest), warnings);
  for (const auto& [name, summary] : digest.classes) {
    if (warnings.size() > before) break;
    check_samples("the class " + name, summary.ttft_ms.samples, warnings);
  }
  for (size_t i = 0; i < digest.runs.size() && warnings.size() == before; ++i) {
    const Run& run = digest.report.runs[i];
    if (run.headline)
      check_samples("the run " + run.name, digest.runs[i].ttft_ms.samples, warnings);
  }
  const Judgement& judgement = digest.report.judgement;
  const auto judged = static_cast<double>(digest.headline.judged);
  if (judgement.has_targets() && digest.headline.passed && judgement.attainment < 1 &&
      judged * (1 - judgement.attainment) < 1 - 1e-9) {
    warnings.push_back(fmt::format("{} requests are too few to show an attainment of {}.", judged,
                                   format_share(judgement.attainment)));
  }
}

void check_generator(const Digest& digest, Warnings& warnings) {
  for (size_t i = 0; i < digest.runs.size(); ++i) {
    const Distribution& lag = digest.runs[i].send_lag_ms;
    if (lag.p99 <= 10 && lag.max <= 100) continue;
    warnings.push_back(fmt::format(
        "The generator fell behind in the run {}: requests left up to {} ms late, and their "
        "latencies include that. Give it a core of its own.",
        digest.report.runs[i].name, format_number(lag.max)));
    return;
  }
}

void check_delivery(const Summary& summary, Warnings& warnings) {
  const double excess = summary.ttft_excess_ms.p50;
  if (excess > 20 && excess > 0.2 * summary.ttft_ms.p50) {
    warnings.push_back(fmt::format(
        "First tokens came {} ms later than the server says it made them (median): the network "
        "is slow, or a proxy is buffering the stream.",
        format_number(excess)));
  } else if (summary.output_tokens.p50 >= 4 && summary.ttft_excess_ms.samples == 0 &&
             summary.send_lag_ms.samples > 0 && summary.tpot_ms.p50 < 0.05 &&
             summary.e2e_ms.p50 < 1.01 * summary.ttft_ms.p50) {
    warnings.emplace_back("Whole answers came at once: a proxy may be buffering the stream.");
  }
  if (summary.chunk_gap_ms.samples > 0) {
    warnings.emplace_back(
        "The server did not say how many tokens some chunks held. The gaps of those requests are "
        "reported as chunk gaps, and not as ITL.");
  }
}

void check_work(const Summary& summary, Warnings& warnings) {
  const int64_t succeeded = summary.count(Outcome::kSucceeded);
  if (const int64_t lost = summary.attempted - succeeded - summary.count(Outcome::kCancelled)) {
    warnings.push_back(
        fmt::format("{} of {} requests did not succeed. Latencies and throughput leave them out.",
                    lost, summary.attempted));
  }
  if (summary.short_answers > 0) {
    warnings.push_back(fmt::format(
        "{} of {} answers were shorter than asked, so the server did less work than the workload "
        "names.",
        summary.short_answers, succeeded));
  }
}

// A queue that grows for as long as the run lasts makes every latency a matter of the run's length.
bool queue_grew(const Run& run) {
  std::vector<double> waits;
  for (const Record& record : run.records) {
    if (const std::optional<Duration> ttft = record.ttft()) waits.push_back(to_seconds(*ttft));
  }
  const int64_t third = std::ssize(waits) / 3;
  if (!run.rate || third < 5) return false;
  const double early = distribution_of({waits.begin(), waits.begin() + third}).p50;
  const double late = distribution_of({waits.end() - third, waits.end()}).p50;
  const double span = static_cast<double>(run.records.size()) / *run.rate;
  return late > 1.5 * early && late - early > 0.05 * span;
}

void check_steadiness(const Digest& digest, Warnings& warnings) {
  for (const Run* run : digest.headline_runs) {
    if (!queue_grew(*run)) continue;
    warnings.push_back(fmt::format(
        "The queue kept growing during the run {}: the server may not sustain that rate, and a "
        "longer run (--num-requests) would be slower.",
        run->name));
    break;
  }
  const std::optional<Capacity>& capacity = digest.report.capacity;
  if (!capacity || capacity->rate == 0) return;
  const double span_ms = 1000 * static_cast<double>(digest.headline.attempted) / capacity->rate;
  if (!capacity->failing_rate || span_ms < 3 * digest.headline.e2e_ms.mean) {
    warnings.emplace_back(
        "The runs are too short to load the server at this rate, so the capacity may not hold. "
        "Raise --num-requests.");
  }
}

}  // namespace

std::vector<std::string> warnings_of(const Digest& digest) {
  Warnings warnings = digest.report.warnings;
  check_work(digest.headline, warnings);
  check_generator(digest, warnings);
  check_delivery(digest.headline, warnings);
  check_steadiness(digest, warnings);
  check_samples(digest, warnings);
  return warnings;
}

}  // namespace takt::report
