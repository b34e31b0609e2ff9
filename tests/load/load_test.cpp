// The production driver and stream reader against a scripted server, on virtual time.

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "takt/load/cancel_metrics.h"
#include "takt/load/driver.h"
#include "takt/load/event_stream.h"
#include "takt/report/summary.h"
#include "tests/support/must.h"

namespace takt::load {
namespace {

using report::Outcome;
using report::Record;
using std::chrono::milliseconds;

// Bytes, and how many milliseconds after the request they come.
using Script = std::vector<std::pair<int, std::string>>;

const std::string kToken = R"({"choices":[{"text":"a"}]})";
const std::string kFinish = R"({"choices":[{"text":"","finish_reason":"length"}]})";

std::string sse(const std::string& data) { return "data: " + data + "\n\n"; }

Script tokens_at(const std::vector<int>& times) {
  Script script;
  for (const int ms : times) script.emplace_back(ms, sse(kToken));
  script.emplace_back(times.back(), sse(kFinish) + sse("[DONE]"));
  return script;
}

class ScriptedClient final : public Client {
 public:
  explicit ScriptedClient(Script script) : script_(std::move(script)) {}

  const ServerInfo& info() const override { return server; }
  TimePoint now() const override { return now_; }

  void start(const Call& call) override {
    calls.push_back(call);
    now_ += start_cost;
    if (std::ssize(calls) <= refusals) {
      Ending ending = refusal(429, "");
      ending.retry_after = retry_after;
      pending_.emplace(now_, CallEvent{call.id, now_, ending});
      return;
    }
    EventStream stream;
    for (size_t i = 0; i < script_.size() && !stream.ended(); ++i) {
      const TimePoint at = now_ + milliseconds(script_[i].first);
      std::vector<Chunk> chunks;
      stream.feed(script_[i].second, chunks);
      if (i + 1 == script_.size()) stream.close(chunks);
      for (const Chunk& chunk : chunks) pending_.emplace(at, CallEvent{call.id, at, chunk});
      if (stream.ended()) pending_.emplace(at, CallEvent{call.id, at, stream.ending()});
    }
  }

  void cancel(uint64_t call) override { cancelled.push_back(call); }

  void poll(TimePoint until, std::vector<CallEvent>& events) override {
    now_ = std::max(now_, pending_.empty() ? until : std::min(until, pending_.begin()->first));
    while (!pending_.empty() && pending_.begin()->first <= now_) {
      events.push_back(pending_.extract(pending_.begin()).mapped());
    }
  }

  ServerInfo server{.vocab_size = 50'000, .max_streams = 10'000};
  Duration start_cost{};
  int refusals = 0;
  std::optional<Duration> retry_after;
  std::vector<Call> calls;
  std::vector<uint64_t> cancelled;

 private:
  Script script_;
  TimePoint now_;
  std::multimap<TimePoint, CallEvent> pending_;
};

workload::Workload arrivals_at(const std::vector<int>& times, int32_t tokens = 6) {
  workload::Workload workload;
  for (const int ms : times) workload.items.push_back({milliseconds(ms), 8, tokens});
  return workload;
}

std::vector<Record> drive(Client& client, const workload::Workload& workload,
                          const Patience& patience = {}) {
  return Driver(client, {}).run(workload, patience).records;
}

Record one_request(Script script, int32_t tokens = 6) {
  ScriptedClient client(std::move(script));
  return drive(client, arrivals_at({0}, tokens)).at(0);
}

TEST(Timing, FollowsTheWorkedExample) {
  const Record stalled = one_request(tokens_at({300, 340, 380, 580, 620, 660}));
  EXPECT_EQ(stalled.outcome, Outcome::kSucceeded);
  EXPECT_EQ(stalled.ttft(), milliseconds(300));
  EXPECT_EQ(stalled.tpot(), milliseconds(72));
  EXPECT_EQ(stalled.max_gap(), milliseconds(200));
  EXPECT_FALSE(stalled.chunk_gaps);
  const Record even = one_request(tokens_at({300, 372, 444, 516, 588, 660}));
  EXPECT_EQ(even.tpot(), milliseconds(72));
  EXPECT_EQ(even.max_gap(), milliseconds(72));
}

TEST(Timing, IgnoresTheRoleAndTheUsageChunk) {
  for (const bool running_total : {false, true}) {
    const auto chunk = [&](const std::string& delta, int total) {
      const std::string usage = R"({"completion_tokens":)" + std::to_string(total) + "}";
      return sse(R"({"choices":[{"delta":)" + delta + R"(}],"usage":)" +
                 (running_total ? usage : "null") + "}");
    };
    const Record record = one_request(
        {{0, chunk(R"({"role":"assistant","content":""})", 0)},
         {300, chunk(R"({"content":"a"})", 1)},
         {360, chunk(R"({"content":"b c d"})", 4)},
         {900, sse(R"({"choices":[],"usage":{"completion_tokens":4}})") + sse("[DONE]")}});
    EXPECT_EQ(record.ttft(), milliseconds(300));
    EXPECT_EQ(record.output_tokens, 4);
    EXPECT_EQ(record.tpot(), milliseconds(20));
    EXPECT_EQ(record.e2e(), milliseconds(360));
    EXPECT_EQ(record.chunk_gaps, !running_total);
    EXPECT_EQ(record.gaps_ms.size(), running_total ? 3 : 1);
  }
}

TEST(Timing, SeparatesTheAnswerFromReasoningAndTheClientFromTheServer) {
  const Record record =
      one_request({{100, sse(R"({"choices":[{"delta":{"reasoning_content":"hm"}}]})")},
                   {400, sse(R"({"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}],)"
                             R"("timing":{"ttft_ms":30,"queue_ms":5}})")}});
  EXPECT_EQ(record.ttft(), milliseconds(100));
  EXPECT_EQ(record.first_answer, milliseconds(400));
  EXPECT_EQ(record.ttft_excess, milliseconds(70));
  EXPECT_EQ(record.queue, milliseconds(5));
  EXPECT_EQ(record.finish_reason, "stop");
}

TEST(Stream, FailsWhenItIsCutShortOrCarriesAnError) {
  for (const std::string& end :
       {std::string(), sse("[DONE]"), std::string(R"(data: {"choi)"),
        sse(R"({"error":"x"})") + sse("[DONE]"), sse(R"({"error":{"type":"rate_limit_error"}})"),
        sse(std::string(2 << 20, ' ')),
        sse(R"({"choices":[{"finish_reason":"abort"}]})") + sse("[DONE]"),
        sse(kFinish) + sse(R"({"object":"error"})")}) {
    const Record record = one_request({{10, sse(kToken)}, {20, end}});
    EXPECT_EQ(record.outcome, Outcome::kFailed) << end.substr(0, 80);
    EXPECT_EQ(judge(record, {}), report::Verdict::kMissed);
  }
  EXPECT_EQ(one_request({{1, sse("[DONE]")}}).error, "the answer had no tokens");
  EXPECT_EQ(one_request({{1, kToken}}).error, "the reply is not an event stream");
  EXPECT_EQ(
      one_request({{1, sse(R"({"choices":[{}],"usage":{"completion_tokens":9999999}})")}}).error,
      "the server ignored max_tokens");
}

TEST(Stream, ReadsTheSameHoweverItIsCut) {
  const std::string bytes = ": keep-alive\r\n\r\nevent: x\ndata:" + kToken +
                            "\r\rdata: {\"choices\":\r\ndata: [{\"text\":\"b\"}]}\r\n\r\n" +
                            sse(kFinish) + "data: [DONE]";
  for (size_t size = 1; size <= bytes.size(); ++size) {
    EventStream stream;
    std::vector<Chunk> chunks;
    for (size_t at = 0; at < bytes.size(); at += size) stream.feed(bytes.substr(at, size), chunks);
    stream.close(chunks);
    EXPECT_EQ(chunks.size(), 2) << size;
    EXPECT_EQ(stream.ending().outcome, Outcome::kSucceeded) << size;
  }
}

TEST(OpenLoop, TimesEachRequestFromWhenItWasDue) {
  ScriptedClient client(tokens_at({100}));
  client.server.max_streams = 1;
  const std::vector<Record> records = drive(client, arrivals_at({0, 10, 20}));
  EXPECT_EQ(records[2].send_lag, milliseconds(180));
  EXPECT_EQ(records[2].ttft(), milliseconds(280));
}

TEST(OpenLoop, DoesNotWaitForAnswersAndShowsItsOwnDelay) {
  ScriptedClient client(tokens_at({60'000}));
  client.start_cost = milliseconds(1);
  const std::vector<Record> records = drive(client, arrivals_at(std::vector(3000, 0)));
  EXPECT_EQ(records.back().send_lag, milliseconds(3000));
  EXPECT_EQ(records.back().ttft(), milliseconds(63'000));
}

TEST(ClosedLoop, EachUserWaitsAndThinks) {
  ScriptedClient client(tokens_at({100}));
  workload::Workload workload = arrivals_at({0, 0, 0, 0, 0});
  workload.concurrency = 2;
  workload.think_time = milliseconds(50);
  std::vector<double> due;
  for (const Record& record : drive(client, workload)) due.push_back(to_milliseconds(record.due));
  EXPECT_EQ(due, (std::vector<double>{0, 0, 150, 150, 300}));
}

TEST(Patience, RetriesWhenToldAndCountsTheWait) {
  const auto with = [](const Patience& patience) {
    ScriptedClient client(tokens_at({100}));
    client.refusals = 2;
    client.retry_after = milliseconds(1000);
    return drive(client, arrivals_at({0}), patience).at(0);
  };
  EXPECT_EQ(with({.retries = 2}).attempts, 3);
  EXPECT_EQ(with({.retries = 2}).ttft(), milliseconds(2100));
  EXPECT_EQ(with({.retries = 1}).outcome, Outcome::kRejected);
  EXPECT_EQ(with({.deadline = milliseconds(1500), .retries = 9}).attempts, 2);
  EXPECT_EQ(with({.deadline = milliseconds(2050), .retries = 9}).outcome, Outcome::kTimedOut);
}

TEST(Patience, CancelsAtTheDeadlineAndHalfWay) {
  ScriptedClient client(tokens_at({10, 20, 30, 40, 50, 60}));
  const std::vector<Record> records =
      drive(client, arrivals_at({0, 1}), {.deadline = milliseconds(45), .cancel_fraction = 0.5});
  EXPECT_EQ(records[0].outcome, Outcome::kTimedOut);
  EXPECT_EQ(records[0].ended, milliseconds(45));
  EXPECT_EQ(records[1].outcome, Outcome::kCancelled);
  EXPECT_EQ(records[1].output_tokens, 3);
  EXPECT_EQ(client.cancelled, (std::vector<uint64_t>{1, 0}));

  ScriptedClient brief(tokens_at({10}));
  EXPECT_EQ(drive(brief, arrivals_at({0}, 1), {.cancel_fraction = 1}).at(0).outcome,
            Outcome::kSucceeded);
}

TEST(Driver, NeverRepeatsAPromptEvenWithTheSameSeed) {
  ScriptedClient client(tokens_at({1}));
  Driver driver(client, {});
  for (int run = 0; run < 2; ++run) driver.run(arrivals_at({0, 0}), {});
  drive(client, arrivals_at({0, 0}));
  std::set<std::vector<TokenId>> prompts;
  for (const Call& call : client.calls) prompts.insert(call.prompt);
  EXPECT_EQ(prompts.size(), 6);
}

TEST(Driver, StopsSendingOnceARunIsLostOrInterrupted) {
  const workload::Workload workload =
      must(workload::build({.rate = 1, .burstiness = 1e6, .num_requests = 100})).at(0);
  ScriptedClient client(tokens_at({450}));
  const auto sent = [&](int target_ms) {
    const report::Judgement judgement{.ttft = milliseconds(target_ms)};
    const report::Run run = Driver(client, {}).run(workload, {}, judgement);
    EXPECT_EQ(passes(run, judgement), run.records.size() == 100);
    return run.records.size();
  };
  EXPECT_EQ(sent(500), 100);
  EXPECT_EQ(sent(400), 2);

  Driver driver(client, [](const RunProgress& progress) { return progress.open == 0; });
  const report::Run run = driver.run(workload, {});
  EXPECT_TRUE(driver.interrupted());
  ASSERT_EQ(run.records.size(), 1);
  EXPECT_EQ(run.records[0].outcome, Outcome::kCancelled);
}

TEST(CancelMetrics, AreTheDifferenceOfTwoReadings) {
  const auto reading = [](int fast, int all, const char* sum, int tokens) {
    const std::string name = "vllm:cancel_to_stop_seconds";
    return parse_cancel_metrics(
        "# TYPE " + name + " histogram\n" + name + R"(_bucket{model_name="} 7",le="0.01"} )" +
        std::to_string(fast) + "\n" + name + R"(_bucket{le="0.1"} )" + std::to_string(all) + "\n" +
        name + R"(_bucket{le="+Inf"} )" + std::to_string(all) + "\n" + name + "_sum " + sum +
        "\nvllm:tokens_after_cancel_total " + std::to_string(tokens));
  };
  std::map<std::string, report::Value> facts;
  for (const report::Fact& fact :
       cancel_section(reading(0, 50, "4", 60), reading(3, 54, "4.125", 65)).facts) {
    facts[fact.key] = fact.value;
  }
  EXPECT_EQ(std::get<double>(facts["cancel_to_stop_ms.mean"]), 31.25);
  EXPECT_EQ(std::get<double>(facts["cancel_to_stop_ms.p50"]), 10);
  EXPECT_EQ(std::get<double>(facts["cancel_to_stop_ms.p99"]), 100);
  EXPECT_EQ(std::get<double>(facts["tokens_after_cancel"]), 5);
}

}  // namespace
}  // namespace takt::load
