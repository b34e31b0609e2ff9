#include "takt/service/service.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <latch>
#include <random>
#include <thread>

#include "takt/text/utf8.h"
#include "tests/metrics/exposition.h"
#include "tests/service/fakes.h"

namespace takt {
namespace {

using namespace std::chrono_literals;
using Client = std::shared_ptr<RecordingSink>;

bool eventually(const std::function<bool()>& condition) {
  const TimePoint end = Clock::now() + 1min;
  while (!condition()) {
    if (Clock::now() > end) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

class ServiceTest : public testing::Test {
 protected:
  void start() {
    service = std::make_unique<Service>(config);
    service->start({.name = "m",
                    .tokenizer = tokenizer.get(),
                    .vocabulary_size = 256,
                    .max_model_len = 4096,
                    .max_output_tokens = 4000,
                    .eos_tokens = {'$'}},
                   engine, backend);
  }

  Client send(GenerateInput input, Client client = std::make_shared<RecordingSink>()) {
    if (input.prompt.index() == 0) input.prompt = "hello";
    if (input.arrived_at == TimePoint{}) input.arrived_at = Clock::now();
    last_call = service->generate(std::move(input), client);
    return client;
  }

  Client answer(const std::string& script, GenerateInput input) {
    backend.say(script);
    Client client = send(std::move(input));
    EXPECT_EQ(client->await().message(), "");
    // A stop string leaves a step in flight, which would read the next script.
    EXPECT_TRUE(eventually([&] { return value("num_requests_running") == 0; }));
    return client;
  }

  double value(const std::string& name, const std::string& label = "") {
    return series_value(service->render_metrics(), "takt_" + name, label);
  }

  void TearDown() override {
    if (service->state() != Service::State::kFailed) backend.release();
    EXPECT_TRUE(eventually([&] {
      return service->open_calls() == 0 && value("num_requests_running") == 0 &&
             value("num_requests_waiting") == 0 && value("kv_cache_usage_perc") == 0;
    }));
    double ended = 0;
    for (const char* outcome :
         {"succeeded", "invalid", "rejected", "timed_out", "cancelled", "failed"}) {
      ended += value("requests_total", outcome);
    }
    EXPECT_EQ(ended, value("requests_received_total"));
  }

  ServiceConfig config{.metrics = {.model_name = "m"},
                       .dispatch = {.max_unread_bytes = 100},
                       .max_request_bytes = 1 << 20};
  EngineConfig engine{.scheduler = {.num_blocks = 512,
                                    .block_size = 16,
                                    .max_num_seqs = 4,
                                    .max_num_batched_tokens = 64},
                      .max_num_waiting_reqs = 1000,
                      .max_num_waiting_tokens = 100000};
  std::unique_ptr<Tokenizer> tokenizer = Tokenizer::bytes();
  ScriptedBackend backend;
  std::unique_ptr<Service> service;
  CallId last_call = 0;
};

TEST_F(ServiceTest, StreamsWholeCharacters) {
  start();
  const Client whole = answer("鬱🦊é$", {});
  EXPECT_EQ(whole->text(), "鬱🦊é");
  EXPECT_EQ(whole->finish().reason, FinishReason::kStop);
  EXPECT_EQ(whole->usage().completion_tokens, 10);
  for (const Delta& delta : whole->deltas) EXPECT_TRUE(is_valid_utf8(delta.text));

  const Client cut = answer("鬱🦊é$", {.max_tokens = 5});
  EXPECT_EQ(cut->text(), "鬱\uFFFD");
  EXPECT_EQ(cut->finish().reason, FinishReason::kLength);
}

TEST_F(ServiceTest, AStopStringSucceedsAndCutsTheUsage) {
  start();
  const Client stopped = answer("ok END! more", {.stop = {"END"}});
  EXPECT_EQ(stopped->text(), "ok ");
  EXPECT_EQ(stopped->finish().reason, FinishReason::kStop);
  EXPECT_EQ(stopped->usage().completion_tokens, 6);
  EXPECT_EQ(value("generation_tokens_total"), 6);
  EXPECT_EQ(value("cancel_to_stop_seconds_count"), 0);

  EXPECT_EQ(answer("ok END!", {.max_tokens = 5, .stop = {"END"}})->text(), "ok EN");
  EXPECT_EQ(answer("ok END!", {.max_tokens = 6, .stop = {"END"}})->finish().reason,
            FinishReason::kStop);
  EXPECT_EQ(answer("a.b.c.", {.min_tokens = 2, .stop = {"."}})->text(), "a.b");
  EXPECT_EQ(value("requests_total", "succeeded"), 4);
}

TEST_F(ServiceTest, SeveralAnswersAreOneRequest) {
  start();
  const Client client = answer("xy$", {.n = 6});
  for (int index = 0; index < 6; ++index) EXPECT_EQ(client->text(index), "xy");
  EXPECT_EQ(value("requests_total", "succeeded"), 1);
  EXPECT_EQ(value("time_to_first_token_seconds_count"), 6);
}

TEST_F(ServiceTest, TimeCountsFromArrival) {
  config.dispatch.targets.ttft = 1h;
  start();
  const Timing timing = answer("ab$", {.arrived_at = Clock::now() - 2h})->finish().timing;
  EXPECT_GE(timing.tokenize, 2h);
  EXPECT_EQ(timing.ttft, timing.tokenize + timing.queue + timing.prefill);
  EXPECT_NEAR(value("time_to_first_token_seconds_sum"), to_seconds(timing.ttft), 1e-6);
  EXPECT_NEAR(value("e2e_request_latency_seconds_sum", "succeeded"), to_seconds(timing.e2e), 1e-6);
  answer("ab$", {});
  EXPECT_EQ(value("slo_requests_total", "missed"), 1);
  EXPECT_EQ(value("slo_requests_total", "\"met"), 1);
}

TEST_F(ServiceTest, OnlyInvalidAndTimelyCancelledRequestsAreExcused) {
  config.dispatch.targets.ttft = 1h;
  start();
  backend.hold();
  EXPECT_EQ(send({.max_tokens = 0})->await().code(), StatusCode::kInvalidArgument);
  const Client timely = send({});
  backend.await_first_step();
  service->cancel(last_call);
  EXPECT_EQ(timely->await().code(), StatusCode::kCancelled);
  EXPECT_EQ(value("slo_requests_total", "missed"), 0);

  const Client late = send({.arrived_at = Clock::now() - 2h});
  service->cancel(last_call);
  EXPECT_EQ(late->await().code(), StatusCode::kCancelled);
  EXPECT_EQ(value("slo_requests_total", "missed"), 1);
  EXPECT_EQ(value("slo_requests_total", "\"met"), 0);
  backend.release();
  EXPECT_TRUE(eventually([&] { return value("cancel_to_stop_seconds_count") >= 1; }));
}

TEST_F(ServiceTest, ACancelAtTheDeadlineIsATimeOut) {
  start();
  backend.hold();
  const Client client = send({.deadline = Clock::now() + 5ms});
  service->cancel(last_call);
  EXPECT_EQ(client->await().code(), StatusCode::kDeadlineExceeded);
  EXPECT_EQ(value("requests_total", "timed_out"), 1);
}

TEST_F(ServiceTest, AFullQueueRefusesWhileTheBackEndIsStalled) {
  engine.scheduler.max_num_seqs = 1;
  engine.max_num_waiting_reqs = 4;
  start();
  backend.hold();
  send({.max_tokens = 2});
  backend.await_first_step();
  ASSERT_TRUE(eventually([&] { return value("num_requests_running") == 1; }));
  for (int i = 0; i < 20; ++i) send({.max_tokens = 2});
  EXPECT_TRUE(eventually([&] { return value("requests_total", "rejected") == 16; }));
  EXPECT_EQ(value("num_requests_waiting"), 4);
  backend.release();
  EXPECT_TRUE(eventually([&] { return value("requests_total", "succeeded") == 5; }));
}

TEST_F(ServiceTest, AClientThatStopsReadingIsCutOffAlone) {
  start();
  const Client stalled = std::make_shared<RecordingSink>();
  stalled->reads = false;
  send({}, stalled);
  const Client reader = send({.max_tokens = 500});
  EXPECT_EQ(stalled->await().code(), StatusCode::kResourceExhausted);
  EXPECT_TRUE(stalled->dropped);
  EXPECT_EQ(stalled->deltas.size(), 101U);
  EXPECT_TRUE(reader->await().ok());
  EXPECT_EQ(reader->deltas.size(), 500U);
}

TEST_F(ServiceTest, ASmallRequestDoesNotWaitForLargeOnesToBeTokenized) {
  start();
  const auto resume = std::make_shared<std::latch>(1);
  for (int i = 0; i < 8; ++i) {
    service->tokenize(std::string(100'000, 'x'), true, [resume](const auto&) { resume->wait(); });
  }
  EXPECT_TRUE(send({.max_tokens = 1})->await().ok());
  resume->count_down();
}

TEST_F(ServiceTest, RefusesUntilTheModelIsLoaded) {
  service = std::make_unique<Service>(config);
  EXPECT_EQ(send({})->await().code(), StatusCode::kUnavailable);
  EXPECT_EQ(service->model().status().code(), StatusCode::kUnavailable);
  EXPECT_EQ(value("requests_total", "rejected"), 1);
}

TEST_F(ServiceTest, DrainingFinishesWhatWasAccepted) {
  start();
  backend.hold();
  const Client accepted = send({.max_tokens = 3});
  service->drain();
  EXPECT_EQ(send({})->await().code(), StatusCode::kUnavailable);
  backend.release();
  EXPECT_TRUE(accepted->await().ok());
}

TEST_F(ServiceTest, AbortingEndsStreamsWithoutWaitingForTheStep) {
  start();
  backend.hold();
  const Client client = send({});
  backend.await_first_step();
  service->abort();
  EXPECT_EQ(client->await().code(), StatusCode::kUnavailable);
  EXPECT_EQ(value("requests_total", "failed"), 1);
}

TEST_F(ServiceTest, ADeviceFaultFailsEveryStreamAndTheService) {
  start();
  backend.hold();
  const Client client = send({});
  backend.await_first_step();
  backend.release(internal_error("the device is lost"));
  EXPECT_EQ(client->await().code(), StatusCode::kInternal);
  EXPECT_TRUE(eventually([&] { return service->state() == Service::State::kFailed; }));
  EXPECT_EQ(send({})->await().code(), StatusCode::kUnavailable);
}

TEST_F(ServiceTest, AHungStepFailsTheServiceButIdlenessDoesNot) {
  start();
  service->check_progress(0s);
  backend.hold();
  const Client client = send({});
  backend.await_first_step();
  service->check_progress(1h);
  EXPECT_EQ(service->state(), Service::State::kReady);
  service->check_progress(0s);
  EXPECT_EQ(service->state(), Service::State::kFailed);
  EXPECT_EQ(client->await().code(), StatusCode::kInternal);
  backend.release();
}

TEST_F(ServiceTest, ReconfiguringInAStormLosesNothing) {
  start();
  std::vector<Client> clients;
  for (int i = 0; i < 300; ++i) {
    engine.scheduler.max_num_seqs = 1 + (i % 7);
    service->reconfigure(
        {.engine = engine, .dispatch = config.dispatch, .max_output_tokens = 3 + (3 * (i % 2))});
    clients.push_back(send({.caller = {.tenant = i % 3, .max_concurrent_requests = 17}}));
    if (i >= 16) static_cast<void>(clients[i - 16]->await());
  }
  for (const Client& client : clients) {
    EXPECT_EQ(client->await().message(), "");
    EXPECT_TRUE(client->text() == "abc" || client->text() == "abcabc") << client->text();
  }
}

TEST_F(ServiceTest, EveryRequestInAStormHasOneOutcome) {
  start();
  backend.say("abcdefg.");
  std::mt19937 random(1);
  std::vector<Client> clients;
  for (int i = 0; i < 3000; ++i) {
    GenerateInput input{.max_tokens = random() % 12, .n = 1 + (random() % 3)};
    if (random() % 3 == 0) input.stop = {"cd"};
    if (random() % 3 == 0) input.deadline = Clock::now() + (random() % 2000 * 1us);
    clients.push_back(send(input));
    if (random() % 3 == 0) service->cancel(last_call - (random() % 8));
    if (i >= 16) static_cast<void>(clients[i - 16]->await());
  }
  for (const Client& client : clients) EXPECT_NE(client->await().code(), StatusCode::kInternal);
  for (const char* outcome : {"succeeded", "invalid", "timed_out", "cancelled"}) {
    EXPECT_GT(value("requests_total", outcome), 0) << outcome;
  }
}

}  // namespace
}  // namespace takt
