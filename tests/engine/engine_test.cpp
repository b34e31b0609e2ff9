#include "takt/engine/engine.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <thread>
#include <variant>
#include <vector>

#include "tests/engine/oracle.h"
#include "tests/engine/recorder.h"
#include "tests/engine/scenario.h"

namespace takt {
namespace {

const EngineConfig kConfig = {.scheduler = {.num_blocks = 24,
                                            .block_size = 4,
                                            .max_num_seqs = 4,
                                            .max_num_batched_tokens = 32},
                              .max_num_waiting_reqs = 4,
                              .max_num_waiting_tokens = 10'000};

Request make_request(RequestId id, int32_t prompt_length, int32_t max_tokens) {
  return {.id = id,
          .prompt = std::vector<TokenId>(prompt_length, static_cast<TokenId>(id % 3)),
          .sampling = {.seed = id, .logprobs = 0},
          .max_tokens = max_tokens,
          .queued_at = Clock::now()};
}

// The parameter is the depth. `recorder_` belongs to the engine's thread until the engine is reset.
class EngineTest : public testing::TestWithParam<int> {
 protected:
  EngineTest() {
    recorder_.after_events = [this](const std::vector<Event>& events) {
      for (const Event& event : events) {
        if (std::holds_alternative<Released>(event.what)) ++released_;
      }
    };
  }

  // Fills the running set, and returns once the back end is stuck in that step. The step ends,
  // with `outcome`, after resume_ is set.
  void start_and_stall(const Status& outcome = {}) {
    oracle_.on_collect = [this, outcome] {
      if (recorder_.steps > 0) return Status();
      stalled_.set_value();
      resume_.get_future().wait();
      return outcome;
    };
    engine_ = std::make_unique<Engine>(kConfig, oracle_, recorder_);
    std::vector<Request> requests;
    for (RequestId id = 1; id <= 4; ++id) requests.push_back(make_request(id, 4, 8));
    ASSERT_TRUE(engine_->submit(requests).ok());
    stall_seen_.wait();
  }

  void wait_until_released(int count) const {
    while (released_ < count) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  Oracle oracle_{kConfig.scheduler, GetParam(), Clock::now};
  Recorder recorder_;
  std::atomic<int> released_ = 0;
  std::promise<void> stalled_;
  std::future<void> stall_seen_ = stalled_.get_future();
  std::promise<void> resume_;
  std::unique_ptr<Engine> engine_;
};
INSTANTIATE_TEST_SUITE_P(Depth, EngineTest, testing::Values(1, 2));

TEST_P(EngineTest, AFullQueueRefusesAtOnceWhileTheBackEndIsStalled) {
  start_and_stall();
  int refused = 0;
  for (RequestId id = 10; id < 30; ++id) {
    const Status status = engine_->submit({make_request(id, 4, 8)});
    refused += status.code() == StatusCode::kResourceExhausted ? 1 : 0;
  }
  EXPECT_EQ(refused, 16);
  EXPECT_EQ(engine_->stats().running, 4);
  EXPECT_EQ(engine_->stats().waiting, 4);
  EXPECT_GT(engine_->stats().kv_cache_usage, 0);

  resume_.set_value();
  wait_until_released(8);
  EXPECT_EQ(engine_->stats().running + engine_->stats().waiting, 0);
  engine_.reset();
  for (const auto& [id, history] : recorder_.histories) {
    EXPECT_TRUE(history.output == Oracle::solo_run(make_request(id, 4, 8))) << id;
  }
}

TEST_P(EngineTest, AFaultAbortsEveryRequestAndClosesTheDoor) {
  start_and_stall(internal_error("the device fell off the bus"));
  EXPECT_TRUE(engine_->submit({make_request(5, 4, 8)}).ok());  // stays in the inbox
  resume_.set_value();
  wait_until_released(5);
  EXPECT_EQ(engine_->submit({make_request(6, 4, 8)}).code(), StatusCode::kUnavailable);
  EXPECT_EQ(engine_->stats().kv_cache_usage, 0);
  engine_.reset();

  EXPECT_EQ(recorder_.fault.message(), "the device fell off the bus");
  for (const auto& [id, history] : recorder_.histories) {
    EXPECT_EQ(history.status.code(), StatusCode::kInternal) << id;
  }
}

TEST_P(EngineTest, DestructionAbortsWhatIsLeft) {
  start_and_stall();
  Engine& engine = *engine_;
  std::thread destroyer([this] { engine_.reset(); });
  // The destructor cannot return while the back end is stalled, so the engine is still there.
  while (engine.submit({}).ok()) std::this_thread::yield();
  resume_.set_value();
  destroyer.join();

  EXPECT_EQ(released_, 4);
  EXPECT_TRUE(oracle_.in_flight().empty());
  for (const auto& [id, history] : recorder_.histories) {
    EXPECT_EQ(history.status.code(), StatusCode::kUnavailable) << id;
  }
}

TEST_P(EngineTest, TheListenerMayCallTheEngine) {
  const auto count_releases = recorder_.after_events;
  recorder_.after_events = [&](const std::vector<Event>& events) {
    if (engine_->stats().running > 0 && !recorder_.histories[1].output.tokens.empty()) {
      engine_->cancel(1);
    }
    count_releases(events);
  };
  engine_ = std::make_unique<Engine>(kConfig, oracle_, recorder_);
  ASSERT_TRUE(engine_->submit({make_request(1, 4, 50)}).ok());
  wait_until_released(1);
  engine_.reset();
  EXPECT_EQ(recorder_.histories[1].status.code(), StatusCode::kCancelled);
  EXPECT_EQ(recorder_.histories[1].output.tokens.size(), 1U);
}

TEST_P(EngineTest, AnIdleEngineTakesANewConfig) {
  engine_ = std::make_unique<Engine>(kConfig, oracle_, recorder_);
  EXPECT_FALSE(engine_->stats().targets.itl.has_value());
  EngineConfig config = kConfig;
  config.scheduler.itl_target = std::chrono::seconds(1);
  engine_->reconfigure(config);
  while (!engine_->stats().targets.itl) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(engine_->stats().targets.itl, std::chrono::seconds(1));
}

constexpr int kClients = 4;
constexpr int kRequestsEach = 2500;

Request stress_request(RequestId id) {
  Dice dice(id);
  const int32_t prompt_length = dice.roll(1, 30);
  Request request = make_request(id, prompt_length, dice.roll(1, 30));
  if (id % 3 == 0) {
    request.deadline = request.queued_at + std::chrono::microseconds(dice.roll(0, 200));
  }
  return request;
}

void run_client(Engine& engine, RequestId first_id) {
  for (RequestId id = first_id; id < first_id + kRequestsEach; ++id) {
    while (!engine.submit({stress_request(id)}).ok()) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    if (id % 3 == 2) engine.cancel(id - 1);
    EXPECT_LE(engine.stats().running, kConfig.scheduler.max_num_seqs);
  }
}

TEST_P(EngineTest, TenThousandRacingRequestsHaveOneOutcomeEach) {
  engine_ = std::make_unique<Engine>(kConfig, oracle_, recorder_);
  std::vector<std::thread> clients;
  clients.reserve(kClients);
  for (RequestId client = 0; client < kClients; ++client) {
    clients.emplace_back([this, client] { run_client(*engine_, client * kRequestsEach); });
  }
  for (std::thread& client : clients) client.join();
  wait_until_released(kClients * kRequestsEach);
  const EngineStats stats = engine_->stats();
  engine_.reset();

  EXPECT_EQ(stats.running + stats.waiting, 0);
  EXPECT_EQ(stats.kv_cache_usage, 0);
  ASSERT_EQ(recorder_.histories.size(), size_t{kClients} * kRequestsEach);
  for (const auto& [id, history] : recorder_.histories) {
    if (history.status.ok()) {
      ASSERT_TRUE(history.output == Oracle::solo_run(stress_request(id))) << id;
    } else {
      ASSERT_NE(id % 3, 2U) << "nothing disturbed request " << id;
      ASSERT_EQ(history.status.code(),
                id % 3 == 0 ? StatusCode::kDeadlineExceeded : StatusCode::kCancelled);
    }
  }
}

}  // namespace
}  // namespace takt
