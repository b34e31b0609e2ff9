#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/time.h"
#include "takt/cost/jitter.h"
#include "takt/cost/step_cost.h"

namespace takt {

// Real time by default. A planner supplies virtual time.
struct SimClock {
  std::function<TimePoint()> now = Clock::now;
  std::function<void(TimePoint)> wait_until;  // empty: sleep
};

struct SimConfig {
  std::shared_ptr<const StepCost> cost;
  int depth = 1;
  int32_t vocabulary_size = 0;
  std::vector<TokenId> filler;  // every answer is these, over and over; not empty
  Jitter jitter;
};

// A device that computes nothing, and takes as long over it as the cost model says.
class SimBackend final : public Backend {
 public:
  explicit SimBackend(SimConfig config, SimClock clock = {});

  int depth() const override { return config_.depth; }
  void launch(const Step& step) override;
  Status collect(StepResult& result) override;
  BlockStore* block_store() override { return &store_; }

 private:
  // A block is a few bytes that stand in for it, so whoever sends them has to model the link.
  class Store final : public BlockStore {
   public:
    std::string block_layout() const override { return "sim"; }
    int64_t block_bytes() const override { return sizeof(BlockId); }
    Status read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) override;
    Status write_blocks(std::span<const BlockId> blocks, std::span<const std::byte> bytes) override;
  };

  SampleResult draw(const Step& step, const Sample& sample) const;

  SimConfig config_;
  SimClock clock_;
  Store store_;
  std::array<StepResult, 2> flights_;
  size_t launched_ = 0;
  size_t collected_ = 0;
  TimePoint busy_until_;
};

}  // namespace takt
