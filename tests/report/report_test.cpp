#include "takt/report/report.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/support/must.h"

namespace takt::report {
namespace {

using std::chrono::milliseconds;

Record answer(const std::vector<int>& token_ms, Outcome outcome = Outcome::kSucceeded,
              int due_ms = 0) {
  Record record{.outcome = outcome, .due = milliseconds(due_ms), .prompt_tokens = 10};
  for (const int ms : token_ms) record.add_tokens(milliseconds(due_ms + ms));
  record.ended = std::max(record.due, record.last_token);
  return record;
}

Run run_with(std::vector<Record> records) { return {.name = "run", .records = std::move(records)}; }

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

std::string text_of(Run run) { return render({.runs = {std::move(run)}}).text; }

TEST(Record, AStallShowsInTheWorstGapAndNotInTpot) {
  const Record stalled = answer({300, 340, 380, 580, 620, 660});
  const Record even = answer({300, 372, 444, 516, 588, 660});
  EXPECT_EQ(stalled.ttft(), milliseconds(300));
  EXPECT_EQ(stalled.e2e(), milliseconds(660));
  EXPECT_EQ(stalled.tpot(), milliseconds(72));
  EXPECT_EQ(stalled.max_gap(), milliseconds(200));
  EXPECT_EQ(even.tpot(), milliseconds(72));
  EXPECT_EQ(even.max_gap(), milliseconds(72));
  EXPECT_EQ(answer({300}).tpot(), std::nullopt);
}

TEST(Record, TokensThatComeTogetherAreOneGapAndThenZeros) {
  Record record = answer({300});
  record.add_tokens(milliseconds(360), 3);
  EXPECT_EQ(record.gaps_ms, (std::vector<float>{60, 0, 0}));
  EXPECT_EQ(record.tpot(), milliseconds(20));
}

TEST(Summary, PoolsRequestsAndNeverAveragesPercentiles) {
  const report::Run fast = run_with(std::vector(990, answer({100})));
  const report::Run slow = run_with(std::vector(10, answer({10'000})));
  const Distribution ttft = summarise(std::array{&fast, &slow}, {}).ttft_ms;
  EXPECT_EQ(ttft.p95, 100);
  EXPECT_EQ(ttft.p99, 100);
  EXPECT_EQ(ttft.max, 10'000);
  EXPECT_EQ(ttft.mean, 199);
}

TEST(Summary, PercentilesAreByNearestRank) {
  std::mt19937 random(1);
  for (int count = 1; count <= 210; ++count) {
    std::vector<double> samples;
    for (int i = 1; i <= count; ++i) samples.push_back(i);
    std::ranges::shuffle(samples, random);
    const Distribution d = distribution_of(samples);
    EXPECT_EQ(d.p50, std::ceil(count * 50 / 100.0));
    EXPECT_EQ(d.p90, std::ceil(count * 90 / 100.0));
    EXPECT_EQ(d.p95, std::ceil(count * 95 / 100.0));
    EXPECT_EQ(d.p99, std::ceil(count * 99 / 100.0));
    EXPECT_EQ(d.max, count);
  }
}

TEST(Summary, AttainmentLeavesOutOnlyTheInvalidAndTimelyCancels) {
  Record gave_up = answer({}, Outcome::kCancelled);
  gave_up.ended = milliseconds(101);
  Record left_a_stall = answer({10}, Outcome::kCancelled);
  left_a_stall.ended = milliseconds(61);
  const Summary summary =
      summarise(run_with({answer({100, 150}), answer({101}), answer({10, 61}),
                          answer({}, Outcome::kInvalid), answer({}, Outcome::kRejected),
                          answer({}, Outcome::kTimedOut), answer({10}, Outcome::kFailed),
                          answer({10}, Outcome::kCancelled), gave_up, left_a_stall}),
                {.ttft = milliseconds(100), .max_gap = milliseconds(50)});
  EXPECT_EQ(summary.attempted, 10);
  EXPECT_EQ(summary.admitted, 8);
  EXPECT_EQ(summary.attainment, 1.0 / 8);
  EXPECT_EQ(summary.ttft_ms.samples, 3);
}

TEST(Summary, RatesCountOnlyWhatSucceeded) {
  const Summary summary =
      summarise(run_with({answer({100, 120}), answer({10, 20, 30}, Outcome::kFailed, 500),
                          answer({960, 1000}, Outcome::kSucceeded, 1000)}),
                {.ttft = milliseconds(500)});
  EXPECT_EQ(summary.seconds, 2);
  EXPECT_EQ(summary.offered_rps, 2);
  EXPECT_EQ(summary.achieved_rps, 1);
  EXPECT_EQ(summary.goodput_rps, 0.5);
  EXPECT_EQ(summary.output_tokens_per_s, 2);
  EXPECT_EQ(summary.total_tokens_per_s, 12);
  EXPECT_EQ(summary.output_tokens_per_s_per_user, 1000.0 / 30);
  EXPECT_EQ(summary.prefix_hit_rate, std::nullopt);
}

TEST(Capacity, BracketsTheLimitFromEitherSide) {
  for (const double limit : {1e-4, 0.37, 1.0, 41.0, 1e6}) {
    const auto run_at = [&](double rate) -> Result<report::Run> {
      return run_with({answer({rate <= limit ? 10 : 500})});
    };
    std::vector<report::Run> runs;
    const Capacity found = must(find_capacity({}, {.ttft = milliseconds(100)}, run_at, runs));
    EXPECT_LE(found.rate, limit);
    EXPECT_EQ(found.rate == 0, limit < 1e-3);
    EXPECT_EQ(found.failing_rate.has_value(), limit < 1e5);
    EXPECT_TRUE(found.rate == 0 || found.rate * 1.05 >= std::min(limit, 1e5));
    ASSERT_EQ(std::ranges::count(runs, true, &report::Run::headline), 1);
    EXPECT_EQ(std::ranges::find(runs, true, &report::Run::headline)->rate,
              std::max(found.rate, 1e-3));
  }
}

TEST(Warnings, ComeOnlyWithTheirCause) {
  report::Run clean = run_with({});
  clean.rate = 100;
  for (int i = 0; i < 100; ++i) {
    clean.records.push_back(answer({100, 110, 120, 130}, Outcome::kSucceeded, 10 * i));
    clean.records.back().send_lag = milliseconds(1);
  }
  EXPECT_FALSE(has(text_of(clean), "Warning"));
  const auto warns = [&](std::string_view words, const std::function<void(Record&)>& change) {
    report::Run run = clean;
    std::ranges::for_each(run.records, change);
    EXPECT_TRUE(has(text_of(run), words)) << words;
  };
  warns("fell behind", [](Record& r) { r.send_lag = milliseconds(50); });
  warns("proxy is", [](Record& r) { r.ttft_excess = milliseconds(60); });
  warns("came at once", [](Record& r) { r.last_token = r.first_token; });
  warns("shorter than asked", [](Record& r) { r.asked_tokens = 5; });
  warns("did not say how many", [](Record& r) { r.chunk_gaps = true; });
  warns("did not succeed", [](Record& r) { r.outcome = Outcome::kRejected; });
  warns("kept growing", [](Record& r) { r.first_token += r.due; });
  clean.records.pop_back();
  EXPECT_TRUE(has(text_of(clean), "too small for p99"));
}

TEST(Records, ReadBackToTheSameReport) {
  Record full = answer({300, 340, 580}, Outcome::kSucceeded, 7);
  full.group = 1;
  full.cached_tokens = 4;
  full.queue = full.send_lag = milliseconds(3);
  full.first_answer = milliseconds(347);
  full.ttft_excess = -milliseconds(1);
  full.finish_reason = "length";
  full.chunk_gaps = true;
  Record lost = answer({}, Outcome::kFailed);
  lost.error = "no \"route\"";
  lost.unreachable = true;
  lost.attempts = 3;
  const std::vector<report::Run> runs = {
      {.name = "a", .classes = {"x", "y"}, .rate = 2.5, .records = {lost, full}},
      {.name = "b", .concurrency = 2, .records = {answer({1, 2})}, .headline = false}};
  const Report saved{.simulated = true, .runs = runs};
  const std::string text = format_records(saved);
  Report read;
  must(add_records(text, read));
  EXPECT_EQ(render(read).json, render(saved).json);

  const auto fault = [&](const std::string& file) { return add_records(file, read).message(); };
  EXPECT_EQ(fault(text + R"({"class":"z"})"), "line 6: \"class\" is missing or wrong");
  EXPECT_EQ(fault(R"({"takt_records":2})"), "line 1: this takt reads records of version 1");
  EXPECT_EQ(fault("{}"), "line 1: this is not a file that --records wrote");
}

TEST(Report, OutsideTextStaysText) {
  const std::string evil = "<script>\"'&\x1b[2J\xff\u202e";
  report::Run run{evil, {evil, "b"}, 1, 0, {answer({1, 2}), answer({}, Outcome::kFailed)}};
  run.records[0].finish_reason = run.records[1].error = evil;
  const Section section{evil,
                        {{evil.substr(0, 8), evil, evil, evil}},
                        {{"t", {{"c", evil}}, {{evil}}}},
                        {{evil, evil, evil, {{evil, {{1, 1}}}}, {{evil, 1}}}},
                        {evil}};
  const Rendered out =
      render({.title = evil, .runs = {run, run}, .sections = {section}, .warnings = {evil}});
  EXPECT_TRUE(has(out.html, "&#60;script&#62;&#34;&#39;&#38;"));
  EXPECT_FALSE(has(out.html, "<script"));
  for (const std::string& text : {out.html, out.text}) {
    EXPECT_FALSE(has(text, "\x1b") || has(text, "\xff") || has(text, "\u202e"));
  }
  EXPECT_TRUE(compare("a", out.json, "b", out.json).ok());
}

TEST(Report, ChartsTakeAnyNumbers) {
  for (const double value : {0.0, -3.0, 1e-300, 1e300, std::nan(""), HUGE_VAL, 1.0, 2e4}) {
    for (const bool log : {false, true}) {
      const Chart chart{"t", "x", "y", {{"s", {{value, value}, {1, value}}}}, {{"r", value}},
                        log, log};
      const std::string html = render({.sections = {{.charts = {chart}}}}).html;
      EXPECT_FALSE(has(html, "nan") || has(html, "inf")) << value;
    }
  }
}

TEST(Report, AShareIsNeverRoundedUpToItsGoal) {
  const auto shown = [](double share) {
    return render({.sections = {{.facts = {{"", "Share", share, "%"}}}}}).text;
  };
  EXPECT_TRUE(has(shown(0.98999), "98.99%"));
  EXPECT_TRUE(has(shown(0.29), "29%"));
  EXPECT_EQ(format_number(1234567.8), "1,234,568");
  EXPECT_EQ(format_number(0.012345), "0.0123");
}

TEST(Compare, ShowsTheChangeAndThatAFasterRunDidLess) {
  const std::string a = render({.runs = {run_with({answer({100, 110, 120})})}}).json;
  const std::string b = render({.runs = {run_with({answer({50, 60})})}}).json;
  const std::string text = render(must(compare("a", a, "b", b))).text;
  EXPECT_TRUE(has(text, "-50%"));
  EXPECT_TRUE(has(text, "B did less work"));
  EXPECT_FALSE(has(render(must(compare("a", a, "b", a))).text, "Warning"));
  EXPECT_FALSE(compare("a", a, "b", "[]").ok());
  EXPECT_TRUE(has(compare("a", a, "b", R"({"schema": 2})").status().message(), "a newer takt"));
  const std::string both = render(must(compare("a", a, "b", b))).json;
  EXPECT_TRUE(has(compare("a", a, "b", both).status().message(), "is a comparison"));
  const std::string simulated = render(Report{.simulated = true}).json;
  EXPECT_FALSE(must(compare("a", a, "b", b)).simulated);
  EXPECT_TRUE(must(compare("a", a, "b", simulated)).simulated);

  const auto retrying = [](int64_t times) {
    return render({.workload = {{"retries", "", times}}}).json;
  };
  EXPECT_TRUE(has(render(must(compare("a", retrying(0), "b", retrying(1)))).text, "in retries"));
}

}  // namespace
}  // namespace takt::report
