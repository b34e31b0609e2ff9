#include "takt/observe/record.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <thread>

#include "src/observe/json_text.h"
#include "src/observe/spans.h"
#include "takt/observe/explain.h"
#include "takt/observe/observer.h"
#include "tests/metrics/exposition.h"
#include "tests/support/must.h"
#include "tests/support/temporary_folder.h"

namespace takt {
namespace {

using namespace std::chrono_literals;
using enum Cause;

#define EXPECT_SAYS(text, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, text)

RequestRecord slow_request(std::string id) {
  RequestRecord request{
      .request_id = std::move(id),
      .tenant = "acme",
      .arrived_at = Clock::now(),
      .priority = -3,
      .prompt_tokens = 100,
      .account = {.worst_gap_end = 900ms, .tpot = 35ms, .tokens = 3, .scheduled = true},
      .misses = {{Target::kTtft, kQueueSlots}},
      .outcome = Outcome::kSucceeded};
  Account& account = request.account;
  account.first_token[kTokenize] = 1'234'567ns;
  account.first_token[kQueueSlots] = 800ms;
  account.first_token[kPrefill] = 40ms;
  account.whole = account.first_token;
  account.worst_gap[kPreempted] = account.whole[kPreempted] = 50ms + 1ns;
  account.whole[kDecode] = 20ms;
  return request;
}

std::string line_of(const RequestRecord& request) { return to_json(request, WallClock()) + "\n"; }

Result<RequestLog> read_lines(const std::string& text, size_t limit = 100) {
  std::istringstream lines(text);
  return read_request_log(lines, limit);
}

RequestLog read_file(const std::filesystem::path& path) {
  std::ifstream lines(path);
  return must(read_request_log(lines, 100'000));
}

TEST(RequestLog, ReadsBackToTheNanosecond) {
  const RequestRecord written = slow_request("a");
  const RequestLog log = must(read_lines(line_of(written)));
  const RequestRecord& read = *log.snapshot.requests.at(0);
  EXPECT_EQ(read.account.whole, written.account.whole);
  EXPECT_EQ(read.account.first_token, written.account.first_token);
  EXPECT_EQ(read.account.worst_gap, written.account.worst_gap);
  EXPECT_EQ(read.misses, written.misses);
  EXPECT_EQ(read.priority, -3);
  EXPECT_EQ(read.outcome, Outcome::kSucceeded);
}

TEST(RequestLog, SkipsDamagedLinesAndKeepsTheLast) {
  const std::string cut = line_of(slow_request("cut")).substr(0, 90) + "\n";
  const std::string text = line_of(slow_request("a")) + cut + std::string(200'000, '[') +
                           "\n\n{}\n" + line_of(slow_request("b")) + line_of(slow_request("c"));
  const RequestLog log = must(read_lines(text, 2));
  EXPECT_EQ(log.damaged_lines, 3);
  EXPECT_EQ(log.earlier_lines, 1);
  EXPECT_EQ(log.snapshot.requests.at(0)->request_id, "b");
}

TEST(RequestLog, RefusesAnotherVersionOrAnotherFormat) {
  EXPECT_SAYS(read_lines("\n{\"version\":2}").status().message(), "line 2: its version is 2");
  EXPECT_SAYS(read_lines("a,b\n1,2\n").status().message(), "not a request log");
  EXPECT_SAYS(read_snapshot("<html>").status().message(), "not a record");
  EXPECT_SAYS(read_snapshot(std::string(100'000, '[')).status().message(), "nested");
}

TEST(Explain, AClientsTextStaysText) {
  RequestRecord request = slow_request("a\"\n\x1b[2J\xff");
  request.tenant = request.error = request.trace_id = request.request_id;
  const std::string line = line_of(request);
  EXPECT_EQ(line.find('\n'), line.size() - 1);
  const Snapshot snapshot = must(read_lines(line)).snapshot;
  for (const std::string& text :
       {explain_tails(snapshot, std::nullopt), to_perfetto_json(snapshot, {}),
        must(explain_request(snapshot, snapshot.requests[0]->request_id))}) {
    EXPECT_SAYS(text, R"("a\"\n\u001b[2J\ufffd")");
    EXPECT_EQ(text.find('\x1b'), std::string::npos);
  }
}

TEST(Explain, NamesRefusalsAndAnEngineThatHasStopped) {
  Snapshot snapshot{.taken_at = TimePoint(1h)};
  for (const char* error : {"the queue is full: 9 waiting", "the queue is full: 10 waiting"}) {
    snapshot.requests.push_back(std::make_shared<RequestRecord>(RequestRecord{
        .arrived_at = snapshot.taken_at, .outcome = Outcome::kRejected, .error = error}));
  }
  RequestRecord waiting{.arrived_at = snapshot.taken_at - 30s, .prompt_tokens = 5};
  waiting.account.whole[kQueueBehind] = waiting.account.first_token[kQueueBehind] = 30s;
  snapshot.requests.push_back(std::make_shared<RequestRecord>(waiting));
  const std::string text = explain_tails(snapshot, std::nullopt);
  EXPECT_SAYS(text, "No step has finished for 30.0 s");
  EXPECT_SAYS(text, R"(2  rejected, last at 01:00:00: "the queue is full: 10 waiting")");
  EXPECT_EQ(explain_request(snapshot, "other").status().code(), StatusCode::kNotFound);
  EXPECT_EQ(explain_tails({}, std::nullopt), "No request is recorded.\n");
}

TEST(Explain, LooksOnlyAsFarBackAsAsked) {
  RequestRecord old = slow_request("old");
  old.arrived_at -= 10min;
  const Snapshot snapshot = must(read_lines(line_of(old) + line_of(slow_request("new")))).snapshot;
  EXPECT_TRUE(explain_tails(snapshot, 1h).starts_with("2 requests"));
  EXPECT_TRUE(explain_tails(snapshot, 5min).starts_with("1 request "));
}

TEST(TraceParent, FollowsTheStandard) {
  const std::string ids = "-0123456789abcdef0123456789abcdef-00000000000000a1-";
  EXPECT_EQ(parse_traceparent("00" + ids + "01")->trace_id, "0123456789abcdef0123456789abcdef");
  EXPECT_EQ(parse_traceparent("00" + ids + "01")->span_id, "00000000000000a1");
  EXPECT_TRUE(parse_traceparent("00" + ids + "0b")->sampled);
  EXPECT_FALSE(parse_traceparent("00" + ids + "0a")->sampled);
  EXPECT_TRUE(parse_traceparent("01" + ids + "01-more").has_value());
  const std::string zeros(32, '0');
  for (const std::string& bad :
       {std::string(), "00" + ids + "01-more", "01" + ids + "01x", "ff" + ids + "01",
        "00" + ids + "0", "00" + ids + "0G", "00-" + zeros + "-00000000000000a1-01",
        "00-" + std::string(32, 'A') + "-00000000000000a1-01",
        "00-" + std::string(32, 'a') + "-0000000000000000-01"}) {
    EXPECT_FALSE(parse_traceparent(bad).has_value()) << bad;
  }
}

class ObserverTest : public testing::Test {
 protected:
  double dropped() { return series_value(metrics.render({}), "takt_request_log_dropped_total"); }

  TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "requests.jsonl";
  Metrics metrics{{.model_name = "m"}};
  std::optional<Observer> observer{metrics};
};

TEST_F(ObserverTest, KeepsOnlyTheLatest) {
  for (size_t i = 0; i < Observer::kStepsKept + 5; ++i) {
    observer->add(RequestRecord{.request_id = std::to_string(i)}, "");
    observer->add(StepRecord{.tokens = static_cast<int32_t>(i)});
  }
  const Snapshot snapshot = observer->snapshot();
  EXPECT_EQ(snapshot.requests.size(), Observer::kRequestsKept);
  EXPECT_EQ(snapshot.requests.back()->request_id, std::to_string(Observer::kStepsKept + 4));
  EXPECT_EQ(snapshot.steps.size(), Observer::kStepsKept);
  EXPECT_EQ(snapshot.steps.front().tokens, 5);
}

TEST_F(ObserverTest, TheLogFollowsARotationAndIsWholeAtTheEnd) {
  must(observer->open({.request_log = path}));
  observer->add(slow_request("before"), "");
  for (int i = 0; i < 6000 && file_size(path) == 0; ++i) std::this_thread::sleep_for(10ms);
  rename(path, folder.path() / "old");
  for (int i = 0; i < 1000; ++i) observer->add(slow_request("after"), "");
  observer.reset();
  EXPECT_EQ(read_file(folder.path() / "old").snapshot.requests.size(), 1);
  EXPECT_EQ(read_file(path).snapshot.requests.size(), 1000);
  EXPECT_EQ(dropped(), 0);
}

TEST_F(ObserverTest, ALogThatNobodyReadsHoldsNothingUpAndCountsItsLosses) {
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const int reader = open(path.c_str(), O_RDONLY | O_NONBLOCK);
  must(observer->open({.request_log = path}));
  constexpr int kRequests = 17'000;  // more than the queue and the writer hold
  const RequestRecord request = slow_request("a");
  for (int i = 0; i < kRequests; ++i) observer->add(request, "");
  EXPECT_GT(dropped(), 0);
  observer.reset();
  std::string text(1 << 21, '\0');
  text.resize(read(reader, text.data(), text.size()));
  close(reader);
  EXPECT_EQ(std::ranges::count(text, '\n') + dropped(), kRequests);
}

TEST_F(ObserverTest, RefusesOutputsThatCannotWork) {
  EXPECT_SAYS(observer->open({.request_log = path / "deeper"}).message(),
              "request-log: cannot write");
  for (const char* url : {"collector:4318", "grpc://127.0.0.1:4317", "http://"}) {
    EXPECT_SAYS(observer->open({.otlp_traces_endpoint = url}).message(), "must look like");
  }
}

}  // namespace
}  // namespace takt
