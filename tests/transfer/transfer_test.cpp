#include <gtest/gtest.h>

#include <set>

#include "tests/transfer/pair.h"

namespace takt {
namespace {

using enum TransferResult;

// Requests with the same `text` have the same prompt, as far as it goes.
Request request(RequestId id, uint64_t text, int32_t length, int32_t tenant = 0) {
  Request made{
      .id = id, .sampling = {.seed = id, .logprobs = 1}, .max_tokens = 5, .tenant = tenant};
  Dice dice(text);
  for (int32_t i = 0; i < length; ++i) made.prompt.push_back(dice.roll(0, 11));
  return made;
}

// Runs it to its end, which must be that of a solo run and leave no block held.
const History& serve(Pair& pair, const Request& made) {
  pair.submit(made);
  pair.run(300);
  EXPECT_EQ(pair.history(made.id).output, Oracle::solo_run(made));
  EXPECT_TRUE(pair.decode.holds_nothing());
  EXPECT_TRUE(pair.prefill_is_stalled || pair.prefill.holds_nothing());
  return pair.history(made.id);
}

TEST(Transfer, TheDecodeServerComputesOnlyTheLastBlock) {
  for (const int depth : {1, 2}) {
    Pair pair({.depth = depth});
    EXPECT_EQ(serve(pair, request(1, 1, 40)).imported_tokens, 36);
    EXPECT_EQ(pair.decode.recorder.step_tokens, 4 + 4);
    EXPECT_EQ(pair.prefill.recorder.step_tokens, 36);
    EXPECT_TRUE(pair.prefill.recorder.histories.empty());
    EXPECT_EQ(pair.imports[1].result, kComplete);
    EXPECT_EQ(pair.exports, std::vector{kComplete});
  }
}

TEST(Transfer, BlocksMoveWhileLaterChunksStillRun) {
  Pair pair({});
  std::vector<int64_t> computed;
  pair.link->harm = [&] {
    computed.push_back(pair.prefill.recorder.step_tokens);
    return Harm::kNone;
  };
  serve(pair, request(1, 1, 33));
  EXPECT_EQ(computed, (std::vector<int64_t>{8, 16, 24, 32}));
}

TEST(Transfer, OnlyWhatTheCacheLacksIsAskedFor) {
  Pair pair({});
  serve(pair, request(1, 1, 41));
  const History& longer = serve(pair, request(2, 1, 61));
  EXPECT_EQ(longer.cached_tokens, 60);
  EXPECT_EQ(longer.imported_tokens, 20);
  EXPECT_EQ(serve(pair, request(3, 1, 69)).imported_tokens, 0);  // 9 are missing, and 10 are needed
  EXPECT_EQ(pair.imports[3].result, std::nullopt);
  EXPECT_EQ(pair.exports.size(), 2U);
}

TEST(Transfer, TenantsShareNothingOnEitherServer) {
  Pair pair({});
  serve(pair, request(1, 1, 41, 1));
  EXPECT_EQ(serve(pair, request(2, 1, 41, 2)).imported_tokens, 40);
  EXPECT_EQ(pair.prefill.recorder.step_tokens, 80);
  // Nor does the prefill server's own first tenant see them.
  ASSERT_TRUE(pair.prefill.pipeline.submit({request(9, 1, 41)}).ok());
  pair.run(50);
  EXPECT_EQ(pair.prefill.recorder.histories.at(9).cached_tokens, 0);
}

TEST(Transfer, AnyHarmMidwayKeepsWhatCameAndComputesTheRest) {
  for (const Harm harm :
       {Harm::kBreak, Harm::kSilence, Harm::kEndEarly, Harm::kRepeat, Harm::kTruncate}) {
    Pair pair({});
    int batches = 0;
    pair.link->harm = [&] { return ++batches == 3 ? harm : Harm::kNone; };
    const History& history = serve(pair, request(1, 1, 61));
    EXPECT_GE(history.imported_tokens, 16);
    EXPECT_LE(history.imported_tokens, 24);
    EXPECT_EQ(pair.imports[1].result, kFailed);
    EXPECT_EQ(pair.exports, std::vector{kFailed});  // its lease ran out

    EXPECT_EQ(serve(pair, request(2, 2, 61)).imported_tokens, 0);
    EXPECT_EQ(pair.imports[2].result, kNoServer);
    pair.run(1000);
    EXPECT_EQ(serve(pair, request(3, 3, 61)).imported_tokens, 60);
    EXPECT_EQ(pair.news.size(), 3U);
  }
}

TEST(Transfer, AStalledServerCostsTheTimeout) {
  Pair pair({});
  pair.prefill_is_stalled = true;
  const History& history = serve(pair, request(1, 1, 41));
  EXPECT_EQ(history.scheduled_at, time_of(1) + Pair::kTimeout);
  pair.prefill_is_stalled = false;
  pair.run(10);
  EXPECT_TRUE(pair.prefill.holds_nothing());
  EXPECT_LE(pair.prefill.recorder.steps, 1);
}

TEST(Transfer, ACancelOrADeadlineEndsItOnBothServers) {
  for (const bool by_deadline : {false, true}) {
    Pair pair({});
    Request made = request(1, 1, 120);
    if (by_deadline) made.deadline = time_of(6);
    pair.submit(made);
    pair.run(6);
    if (!by_deadline) pair.importer.cancel(1);
    pair.run(100);
    EXPECT_EQ(pair.imports[1].result, kCancelled);
    EXPECT_EQ(pair.exports, std::vector{kCancelled});
    EXPECT_LE(pair.prefill.recorder.step_tokens, 32);
    EXPECT_TRUE(pair.prefill.holds_nothing() && pair.decode.holds_nothing());
    EXPECT_EQ(pair.importer.servers_in_use(), 1);
  }
}

TEST(Transfer, AServerOfAnotherFormatIsNeverUsed) {
  PairConfig other_blocks;
  other_blocks.prefill.block_size = 8;
  const std::map<std::string, PairConfig> cases = {
      {"its model is \"other\", and the caller's is \"oracle\"", {.prefill_model = "other"}},
      {"its block-size is 8, and the caller's is 4", other_blocks}};
  for (const auto& [message, config] : cases) {
    Pair pair(config);
    EXPECT_EQ(serve(pair, request(1, 1, 41)).imported_tokens, 0);
    pair.run(3000);
    ASSERT_EQ(pair.news.size(), 1U);
    EXPECT_EQ(pair.news[0].message(), message);
  }
}

TEST(Transfer, ImportsHoldAtMostTheirShareOfThePool) {
  Pair pair({});
  pair.submit(request(1, 1, 101));
  pair.submit(request(2, 2, 101));
  pair.submit(request(3, 3, 101));
  pair.run(1);
  EXPECT_EQ(pair.decode.pipeline.stats().transfer_blocks, 32);
  pair.run(400);
  EXPECT_EQ(pair.imports[1].tokens, 100);
  EXPECT_EQ(pair.imports[2].tokens, 28);
  EXPECT_EQ(pair.imports[3].result, kNoRoom);
  EXPECT_TRUE(pair.decode.holds_nothing());
}

TEST(Transfer, ASharedPrefixCountsOnceAgainstThatShare) {
  Pair pair({});
  const Request prefix = request(9, 1, 81);
  serve(pair, prefix);
  for (RequestId id = 1; id <= 3; ++id) {
    Request made = request(id, id + 1, 13);
    made.prompt.insert(made.prompt.begin(), prefix.prompt.begin(), prefix.prompt.end() - 1);
    pair.submit(made);
  }
  pair.run(200);
  for (RequestId id = 1; id <= 3; ++id) EXPECT_EQ(pair.history(id).imported_tokens, 12);
}

TEST(Transfer, ARequestInTransferHasItsPlaceInTheQueue) {
  Pair pair({.decode_queue = 2});
  pair.prefill_is_stalled = true;
  for (RequestId id = 1; id <= 3; ++id) pair.submit(request(id, id, 21));
  pair.run(1);
  EXPECT_EQ(pair.refused, std::vector<RequestId>{3});
  EXPECT_EQ(pair.decode.pipeline.stats().waiting, 2);
  pair.submit(request(4, 4, 2));
  pair.run(200);
  EXPECT_EQ(pair.refused, (std::vector<RequestId>{3, 4}));
  for (RequestId id = 1; id <= 2; ++id) EXPECT_EQ(pair.history(id).finish, FinishReason::kLength);
  EXPECT_TRUE(pair.decode.holds_nothing());
}

TEST(Transfer, ARequestInTransferHasAPlaceForEachAnswer) {
  Pair pair({.decode_queue = 4});
  pair.prefill_is_stalled = true;
  pair.submit(request(10, 1, 21), /*answers=*/3);
  pair.submit(request(20, 2, 21), /*answers=*/2);
  pair.submit(request(30, 3, 21), /*answers=*/1);
  pair.run(1);
  EXPECT_EQ(pair.refused, std::vector<RequestId>{20});
  EXPECT_EQ(pair.decode.pipeline.stats().waiting, 4);
  pair.run(200);
  for (RequestId id : {10, 11, 12, 30}) EXPECT_EQ(pair.history(id).finish, FinishReason::kLength);
  EXPECT_EQ(pair.decode.pipeline.stats().waiting, 0);
  EXPECT_TRUE(pair.decode.holds_nothing());
}

TEST(Transfer, AnImportGivesWayBeforeAStreamIsPreempted) {
  Pair pair({});
  pair.prefill_is_stalled = true;
  for (RequestId id = 1; id <= 3; ++id) {
    Request stream = request(id, id, 2);
    stream.max_tokens = 80;
    pair.submit(stream);
  }
  pair.run(10);
  pair.submit(request(4, 4, 129));
  pair.run(300);
  for (RequestId id = 1; id <= 4; ++id) {
    EXPECT_EQ(pair.history(id).finish, FinishReason::kLength);
    EXPECT_EQ(pair.history(id).preemptions, 0);
  }
}

struct Reader {
  Export order(const Request& made) {
    return {.request = made,
            .lease = Pair::kTimeout,
            .window_bytes = 1,
            .on_batch = [this](int32_t, const std::string&) { ++batches; },
            .on_end = [this](const Status& status) { end = status.code(); }};
  }

  int batches = 0;
  std::optional<StatusCode> end;
};

TEST(Leases, HoldBlocksForASlowReaderUntilTheyExpire) {
  Reader reader;
  Pair pair({});
  BlockTransfers& engine = pair.prefill.pipeline.transfers();
  const TransferId id = *engine.open_export(reader.order(request(1, 1, 41)));
  pair.run(50);
  EXPECT_EQ(reader.batches, 1);
  EXPECT_EQ(pair.prefill.pipeline.stats().transfer_blocks, 9);
  engine.acknowledge(id);
  pair.run(50);
  EXPECT_EQ(reader.batches, 2);
  EXPECT_EQ(reader.end, std::nullopt);
  pair.run(20);
  EXPECT_EQ(reader.end, StatusCode::kDeadlineExceeded);
  EXPECT_TRUE(pair.prefill.holds_nothing());
}

TEST(Leases, AreCapped) {
  Reader reader;
  Pair pair({});
  ASSERT_TRUE(pair.prefill.pipeline.transfers().open_export(reader.order(request(1, 1, 161))).ok());
  for (int tick = 0; tick < 50; ++tick) {
    pair.run(1);
    EXPECT_LE(pair.prefill.pipeline.stats().transfer_blocks, 32);
  }
  EXPECT_EQ(reader.end, StatusCode::kResourceExhausted);
  EXPECT_TRUE(pair.prefill.holds_nothing());
}

TEST(Leases, GiveWayToARequestThatCannotGoOnWithoutThem) {
  for (const int32_t prompt : {250, 200}) {  // to start, and to grow
    Reader reader;
    Pair pair({});
    Export order = reader.order(request(1, 1, 41));
    order.lease = std::chrono::hours(1);
    ASSERT_TRUE(pair.prefill.pipeline.transfers().open_export(order).ok());
    pair.run(20);
    Request large = request(2, 2, prompt);
    large.max_tokens = 255 - prompt;
    ASSERT_TRUE(pair.prefill.pipeline.submit({large}).ok());
    pair.run(300);
    EXPECT_EQ(reader.end, StatusCode::kResourceExhausted);
    EXPECT_EQ(pair.prefill.recorder.histories[2].output, Oracle::solo_run(large));
  }
}

TEST(Leases, EndWithTheEngine) {
  Reader reader;
  Pair pair({});
  BlockTransfers& engine = pair.prefill.pipeline.transfers();
  ASSERT_TRUE(engine.open_export(reader.order(request(1, 1, 41))).ok());
  pair.run(5);
  pair.prefill.pipeline.shut_down();
  EXPECT_EQ(reader.end, StatusCode::kUnavailable);
  EXPECT_TRUE(pair.prefill.holds_nothing());
  EXPECT_EQ(engine.open_export(reader.order(request(2, 1, 41))).status().code(),
            StatusCode::kUnavailable);
}

TEST(PrefillChooser, PicksWhoOwesLeastAndTakesTurns) {
  PrefillChooser chooser(3);
  chooser.set_usable(1, false);
  EXPECT_EQ(chooser.choose(10), 0U);
  EXPECT_EQ(chooser.choose(4), 2U);
  EXPECT_EQ(chooser.choose(6), 2U);
  EXPECT_EQ(chooser.choose(1), 0U);
  chooser.settle(0, 11);
  EXPECT_EQ(chooser.choose(1), 0U);
}

// Tiny pools, shared prefixes, cancels, stalls and a bad link, all at once.
TEST(Transfer, EverySeedServesEveryRequestAndLeaksNoBlock) {
  std::set<TransferResult> seen;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    PairConfig config{.depth = dice.roll(1, 2), .min_tokens = dice.roll(1, 12)};
    config.decode.block_size = config.prefill.block_size = dice.roll(1, 4);
    for (SchedulerConfig* server : {&config.decode, &config.prefill}) {
      server->num_blocks = dice.roll(20, 70) / server->block_size;
      server->max_num_batched_tokens = dice.roll(4, 20);
      server->max_transfer_share = dice.roll(2, 10) / 10.0;
    }
    Pair pair(config);
    pair.link->harm = [&] {
      return dice.one_in(25) ? static_cast<Harm>(dice.roll(1, 5)) : Harm::kNone;
    };
    const int32_t capacity = config.decode.num_blocks * config.decode.block_size;
    std::vector<Request> requests;
    for (RequestId id = 1; id <= 12; ++id) {
      const int32_t length = dice.roll(1, capacity - 1);
      Request& made = requests.emplace_back(request(id, dice.roll(1, 4), length, dice.roll(0, 1)));
      made.max_tokens = dice.roll(1, capacity - length);
      pair.submit(made);
      pair.prefill_is_stalled = dice.one_in(8);
      pair.run(dice.roll(0, 12));
      if (dice.one_in(8)) pair.importer.cancel(dice.roll(1, static_cast<int32_t>(id)));
    }
    pair.prefill_is_stalled = false;
    const auto is_over = [&] {
      return pair.imports.size() == requests.size() && pair.decode.holds_nothing() &&
             pair.prefill.holds_nothing();
    };
    for (int round = 0; round < 100 && !is_over(); ++round) pair.run(30);
    ASSERT_TRUE(is_over());
    for (const Request& made : requests) {
      ASSERT_EQ(pair.history(made.id).output, Oracle::solo_run(made));
      if (const auto result = pair.imports[made.id].result) seen.insert(*result);
    }
  }
  EXPECT_EQ(seen, (std::set{kComplete, kRefused, kFailed, kCancelled, kNoRoom, kNoServer}));
}

}  // namespace
}  // namespace takt
