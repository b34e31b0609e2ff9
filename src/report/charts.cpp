// The charts of a report's runs. However many requests there are, each has a few thousand points.

#include <algorithm>
#include <cmath>

#include "digest.h"

namespace takt::report {
namespace {

constexpr size_t kMaxDots = 1200;
constexpr size_t kMaxGapSamples = 50'000;
constexpr int kCurveSteps = 200;
constexpr int kTimeSlices = 120;

using Latency = std::optional<Duration> (Record::*)() const;

void add_target(Chart& chart, std::string label, std::optional<Duration> target, bool vertical) {
  if (target) chart.rules.push_back({std::move(label), to_milliseconds(*target), vertical});
}

// Empty series stay, so that the others keep their colours.
void drop_empty(std::vector<Chart>& charts) {
  std::erase_if(charts, [](const Chart& chart) {
    return std::ranges::all_of(chart.series, [](const Series& one) { return one.points.empty(); });
  });
}

class LoadCurve {
 public:
  explicit LoadCurve(const Digest& digest) : digest_(digest) {
    for (size_t i = 0; i < digest.runs.size(); ++i) {
      const Run& run = digest.report.runs[i];
      if (!run.on_curve) continue;
      closed_ = run.concurrency > 0;
      points_.emplace_back(run.rate.value_or(run.concurrency), &digest.runs[i]);
    }
    std::ranges::sort(points_);
  }

  size_t size() const { return points_.size(); }

  Chart chart(std::string title, std::string y_label) const {
    Chart chart{std::move(title), closed_ ? "users" : "offered requests/s", std::move(y_label)};
    const std::optional<Capacity>& capacity = digest_.report.capacity;
    if (capacity && capacity->rate > 0) chart.rules.push_back({"capacity", capacity->rate, true});
    return chart;
  }

  Chart latency(std::string title, Distribution Summary::* of,
                std::optional<Duration> target) const {
    Chart made = chart(std::move(title), "ms");
    made.log_y = true;
    made.series = {{"p50"}, {"p99"}};
    for (const auto& [load, summary] : points_) {
      if ((summary->*of).samples == 0) continue;
      made.series[0].points.emplace_back(load, (summary->*of).p50);
      made.series[1].points.emplace_back(load, (summary->*of).p99);
    }
    add_target(made, "target", target, false);
    return made;
  }

  Series series(std::string name, std::optional<double> Summary::* of, double scale) const {
    Series made{std::move(name)};
    for (const auto& [load, summary] : points_) {
      if (summary->*of) made.points.emplace_back(load, *(summary->*of) * scale);
    }
    return made;
  }

 private:
  const Digest& digest_;
  std::vector<std::pair<double, const Summary*>> points_;
  bool closed_ = false;
};

Series cumulative(std::string name, std::vector<double> samples) {
  Series series{.name = std::move(name), .style = Series::Style::kLine};
  if (samples.empty()) return series;
  std::ranges::sort(samples);
  for (int step = 0; step <= kCurveSteps; ++step) {
    const size_t rank = ((samples.size() * step) + kCurveSteps - 1) / kCurveSteps;
    series.points.emplace_back(samples[std::max<size_t>(rank, 1) - 1], 100.0 * step / kCurveSteps);
  }
  return series;
}

Series cumulative(const Digest& digest, std::string name, Latency latency, bool by_class = false) {
  std::vector<double> samples;
  for (const Run* run : digest.headline_runs) {
    for (const Record& record : run->records) {
      if (record.outcome != Outcome::kSucceeded) continue;
      if (by_class && run->classes.at(record.group) != name) continue;
      if (const auto time = (record.*latency)()) samples.push_back(to_milliseconds(*time));
    }
  }
  return cumulative(std::move(name), std::move(samples));
}

Series pooled_gaps(const Digest& digest, bool chunks) {
  const Distribution& all = chunks ? digest.headline.chunk_gap_ms : digest.headline.itl_ms;
  const size_t stride = (all.samples / kMaxGapSamples) + 1;
  std::vector<double> samples;
  size_t next = 0;
  for (const Run* run : digest.headline_runs) {
    for (const Record& record : run->records) {
      if (record.outcome != Outcome::kSucceeded || record.chunk_gaps != chunks) continue;
      for (; next < record.gaps_ms.size(); next += stride) samples.push_back(record.gaps_ms[next]);
      next -= record.gaps_ms.size();
    }
  }
  if (stride > 1) samples.push_back(all.max);
  return cumulative(chunks ? "every chunk gap" : "every gap (ITL)", std::move(samples));
}

// Keeps two of each stretch: the first, which is typical, and the worst.
void thin(Series& series) {
  const auto& points = series.points;
  if (points.size() <= kMaxDots) return;
  const auto stride = static_cast<int64_t>((2 * points.size() / kMaxDots) + 1);
  std::vector<std::pair<double, double>> kept;
  for (auto from = points.begin(); from != points.end();) {
    const auto to = from + std::min<int64_t>(stride, points.end() - from);
    kept.push_back(*from);
    kept.push_back(*std::ranges::max_element(from, to, {}, &std::pair<double, double>::second));
    from = to;
  }
  series.points = std::move(kept);
}

// The headline's runs, laid end to end.
class Timeline {
 public:
  explicit Timeline(const Digest& digest) {
    for (const Run* run : digest.headline_runs) {
      Duration length{};
      for (const Record& record : run->records) {
        records_.emplace_back(&record, seconds_);
        length = std::max({length, record.ended, record.last_token});
      }
      seconds_ += to_seconds(length);
    }
  }

  bool empty() const { return seconds_ <= 0; }

  Chart dots(std::string title, Latency latency, const Judgement& judgement) const {
    Chart chart{std::move(title), "seconds, when the request was due", "ms"};
    chart.log_y = true;
    chart.series = {{judgement.has_targets() ? "met its targets" : "succeeded"}, {"missed"}};
    for (const auto& [record, start] : records_) {
      const Verdict verdict = judge(*record, judgement);
      const std::optional<Duration> time = (record->*latency)();
      if (!time || verdict == Verdict::kLeftOut) continue;
      chart.series[verdict == Verdict::kMet ? 0 : 1].points.emplace_back(
          start + to_seconds(record->due), to_milliseconds(*time));
    }
    for (Series& series : chart.series) {
      series.style = Series::Style::kDots;
      thin(series);
    }
    return chart;
  }

  Chart open_requests() const {
    std::vector<double> streaming(kTimeSlices);
    std::vector<double> waiting(kTimeSlices);
    for (const auto& [record, start] : records_) {
      const Duration first = record->output_tokens > 0 ? record->first_token : record->ended;
      spread(start, record->due, first, waiting);
      spread(start, first, std::max(record->ended, record->last_token), streaming);
    }
    return {"Open requests",
            "seconds",
            "requests",
            {line("streaming", streaming), line("waiting for a first token", waiting)}};
  }

  Chart output() const {
    std::vector<double> rates(kTimeSlices);
    for (const auto& [record, start] : records_) {
      if (record->output_tokens == 0) continue;
      double at = start + to_seconds(record->first_token);
      const double each =
          record->output_tokens / (slice() * static_cast<double>(record->gaps_ms.size() + 1));
      rates[slice_at(at)] += each;
      for (const float gap : record->gaps_ms) rates[slice_at(at += gap / 1000.0)] += each;
    }
    return {"Output", "seconds", "tokens/s", {line("all requests", rates)}};
  }

 private:
  double slice() const { return seconds_ / kTimeSlices; }
  int slice_at(double at) const {
    return static_cast<int>(std::clamp<double>(at / slice(), 0, kTimeSlices - 1));
  }

  // Adds to each slice the share of it that the interval covers.
  void spread(double start, Duration from, Duration to, std::vector<double>& slices) const {
    const double begin = start + to_seconds(from);
    const double end = start + to_seconds(to);
    for (int i = slice_at(begin); begin < end && i <= slice_at(end); ++i) {
      slices[i] += (std::min(end, (i + 1) * slice()) - std::max(begin, i * slice())) / slice();
    }
  }

  Series line(std::string name, const std::vector<double>& slices) const {
    Series series{.name = std::move(name), .style = Series::Style::kLine};
    for (int i = 0; i < kTimeSlices; ++i) {
      series.points.emplace_back((i + 0.5) * slice(), std::max(slices[i], 0.0));
    }
    return series;
  }

  std::vector<std::pair<const Record*, double>> records_;  // with the start of its run
  double seconds_ = 0;
};

}  // namespace

std::vector<Chart> load_charts(const Digest& digest) {
  const LoadCurve curve(digest);
  if (curve.size() < 2) return {};
  const Judgement& judgement = digest.report.judgement;
  std::vector<Chart> charts = {
      curve.latency("TTFT against load", &Summary::ttft_ms, judgement.ttft),
      curve.latency("Worst gap against load", &Summary::max_gap_ms, judgement.max_gap),
      curve.latency("TPOT against load", &Summary::tpot_ms, judgement.tpot),
      curve.latency("End to end against load", &Summary::e2e_ms, judgement.e2e)};
  charts.push_back(curve.chart("Attainment against load", "% of requests"));
  charts.back().series = {curve.series("met their targets", &Summary::attainment, 100)};
  charts.back().rules.push_back({"goal", 100 * judgement.attainment});
  charts.push_back(curve.chart("Throughput against load", "requests/s"));
  charts.back().series = {curve.series("succeeded", &Summary::achieved_rps, 1),
                          curve.series("within targets", &Summary::goodput_rps, 1)};
  drop_empty(charts);
  return charts;
}

std::vector<Chart> distribution_charts(const Digest& digest) {
  const Judgement& judgement = digest.report.judgement;
  Chart ttft{.title = "First and last token"};
  for (const auto& named : digest.classes) {
    ttft.series.push_back(cumulative(digest, named.first, &Record::ttft, true));
  }
  if (digest.classes.empty()) {
    ttft.series = {cumulative(digest, "TTFT", &Record::ttft),
                   cumulative(digest, "end to end", &Record::e2e)};
    add_target(ttft, "end-to-end target", judgement.e2e, true);
  } else {
    ttft.title = "TTFT by class";
  }
  add_target(ttft, "TTFT target", judgement.ttft, true);

  Chart gaps{.title = "Gaps between tokens",
             .series = {pooled_gaps(digest, false), pooled_gaps(digest, true),
                        cumulative(digest, "mean (TPOT)", &Record::tpot),
                        cumulative(digest, "worst of a request", &Record::max_gap)}};
  add_target(gaps, "worst-gap target", judgement.max_gap, true);
  add_target(gaps, "TPOT target", judgement.tpot, true);

  std::vector<Chart> charts = {std::move(ttft), std::move(gaps)};
  for (Chart& chart : charts) {
    chart.x_label = "ms";
    chart.y_label = "% at or below";
    chart.log_x = true;
  }
  drop_empty(charts);
  return charts;
}

std::vector<Chart> timeline_charts(const Digest& digest) {
  const Timeline timeline(digest);
  if (timeline.empty()) return {};
  const Judgement& judgement = digest.report.judgement;
  std::vector<Chart> charts = {
      timeline.dots("TTFT of each request", &Record::ttft, judgement),
      timeline.dots("Worst gap of each request", &Record::max_gap, judgement),
      timeline.open_requests(), timeline.output()};
  add_target(charts[0], "target", judgement.ttft, false);
  add_target(charts[1], "target", judgement.max_gap, false);
  drop_empty(charts);
  return charts;
}

}  // namespace takt::report
