#include "takt/model/shard.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <memory>

#include "takt/model/checkpoint.h"
#include "takt/model/config.h"
#include "takt/model/rank_threads.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"

namespace takt {
namespace {

TEST(Shard, TheRanksPartsTileTheWhole) {
  for (const int32_t ranks : {1, 2, 3, 4, 8}) {
    for (const int32_t size : {8, 97, 160, 14336, 18944, 128256}) {
      int32_t neurons = 0;
      int32_t tokens = 0;
      for (int32_t rank = 0; rank < ranks; ++rank) {
        const Shard shard{.rank = rank, .ranks = ranks};
        EXPECT_EQ(shard.neurons(size).first, neurons);
        EXPECT_GT(shard.neurons(size).count, 0);
        neurons = shard.neurons(size).end();
        EXPECT_EQ(shard.own_tokens(size).first, tokens);
        tokens = shard.own_tokens(size).end();
        EXPECT_EQ(shard.table_rows(size).count, (size + ranks - 1) / ranks);
        EXPECT_EQ(shard.table_rows(size).end(), tokens);
      }
      EXPECT_EQ(neurons, size);
      EXPECT_EQ(tokens, size);
    }
  }
}

TEST(Shard, ARankHoldsTheKvHeadOfItsQueries) {
  for (int32_t rank = 0; rank < 8; ++rank) {
    const Shard shard{.rank = rank, .ranks = 8};
    EXPECT_EQ(shard.heads(32), (Extent{4 * rank, 4}));
    EXPECT_EQ(shard.heads(2), (Extent{shard.heads(32).first / 16, 1}));
  }
}

TEST(Shard, ASizeThatDoesNotDivideIsRefusedWithThoseThatDo) {
  const ModelConfig config = must(read_model_config(kTinyLlama));
  EXPECT_TRUE(check_ranks(config, 4).ok());
  EXPECT_EQ(check_ranks(config, 3).message(),
            "tensor-parallel-size 3 does not divide the model's 4 heads and 2 KV heads; the sizes "
            "that do are 1, 2, 4");
}

TEST(Shard, APartOfAMatrixHasItsElements) {
  const auto checkpoint = must(open_safetensors(kTinyLlama));
  const std::string name = "model.layers.0.mlp.down_proj.weight";
  std::vector<float> whole(size_t{128} * 160);
  must(checkpoint->matrix(name, 128, 160)).read(0, std::span(whole));
  for (const Extent columns : {Extent{0, 160}, Extent{32, 64}}) {
    const Tensor part = must(checkpoint->part(name, 128, 160, {100, 28}, columns));
    std::vector<float> values(size_t{28} * columns.count);
    part.read(0, std::span(values));
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(values[i],
                whole[((100 + (i / columns.count)) * 160) + columns.first + (i % columns.count)]);
    }
  }
}

TEST(Fingerprint, FollowsTheWeightsAndTheConfig) {
  ModelConfig config = must(read_model_config(kTinyLlama));
  const auto of_tiny = [&] {
    return must(fingerprint(config, *must(open_safetensors(kTinyLlama))));
  };
  const std::string first = of_tiny();
  EXPECT_EQ(of_tiny(), first);
  EXPECT_NE(must(fingerprint(config, *dummy_checkpoint())), first);
  config.rope_frequencies.back() *= 2;
  EXPECT_NE(of_tiny(), first);
}

TEST(RankThreads, EveryRankDoesEveryJob) {
  RankThreads threads(3);
  std::atomic<int> sum = 0;
  threads.post([&](Rank& rank) {
    sum += 1 << rank.shard.rank;
    return Status();
  });
  must(threads.run([](Rank&) { return Status(); }));
  EXPECT_EQ(sum, 7);
}

TEST(RankThreads, AFailedRankIsReportedWhileAnotherHangs) {
  std::promise<void> release;
  RankThreads threads(2);
  const Status status = threads.run([hang = release.get_future().share()](Rank& rank) {
    if (rank.shard.rank == 1) return internal_error("fell off the bus");
    hang.wait();
    return Status();
  });
  EXPECT_NE(status.message().find("fell off the bus"), std::string::npos);
  EXPECT_FALSE(threads.run([](Rank&) { return Status(); }).ok());
  release.set_value();
}

}  // namespace
}  // namespace takt
