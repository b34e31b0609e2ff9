#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/progress.h"
#include "takt/model/checkpoint.h"
#include "takt/model/config.h"
#include "takt/model/rank_threads.h"

namespace takt {

// A model that several devices share, as one back end. Each rank runs the same steps on its part,
// and the first fault of any is reported at once. Methods are as in Model and Ops.
class ParallelModel final : public Backend, private BlockStore {
 public:
  // Each rank calls both on its own thread. They must own what they use.
  struct Sources {
    std::function<Result<std::unique_ptr<Ops>>(const Shard&)> ops;
    std::function<Result<std::unique_ptr<Checkpoint>>()> checkpoint;
  };

  // `progress` hears of rank 0, and only until this returns.
  static Result<std::unique_ptr<ParallelModel>> load(const ModelConfig& config, int32_t ranks,
                                                     const Sources& sources,
                                                     const Progress& progress);

  // These three are of one rank: for the last, the one with the least room.
  const std::string& description() const { return first_.description; }
  int64_t cache_bytes_per_block() const { return first_.cache_bytes_per_block; }
  Result<int64_t> default_cache_bytes();

  Status allocate_cache(int32_t blocks);
  Status record_pass();

  int depth() const override { return first_.depth; }
  void launch(const Step& step) override;
  Status collect(StepResult& result) override;
  BlockStore* block_store() override { return first_.block_bytes > 0 ? this : nullptr; }

  // Those of each rank.
  Result<std::vector<std::vector<float>>> logits(const Step& step);

 private:
  // What a rank's Ops say of themselves.
  struct Facts {
    std::string description;
    int64_t cache_bytes_per_block = 0;
    int depth = 1;
    std::string block_layout;
    int64_t block_bytes = 0;  // 0 without a store
  };

  explicit ParallelModel(int32_t ranks) : ranks_(ranks), threads_(ranks) {}

  // What `ask` gives on each rank.
  template <typename T>
  Result<std::vector<T>> gather(std::function<Result<T>(Rank&)> ask);
  Status learn_facts();

  // A block is that of each rank in turn.
  std::string block_layout() const override;
  int64_t block_bytes() const override { return ranks_ * first_.block_bytes; }
  Status read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) override;
  Status write_blocks(std::span<const BlockId> blocks, std::span<const std::byte> bytes) override;

  int32_t ranks_;
  Facts first_;
  RankThreads threads_;
};

}  // namespace takt
