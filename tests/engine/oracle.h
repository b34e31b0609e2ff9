#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string_view>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/request.h"
#include "takt/scheduler/config.h"

namespace takt {

// Throws std::logic_error, so that a simulation stops at its first broken rule.
void require(bool holds, std::string_view rule);

struct Output {
  std::vector<TokenId> tokens;
  std::vector<TokenLogprob> logprobs;  // each token's, then its alternatives'
  std::vector<TokenLogprob> scores;    // the same, for the prompt

  bool operator==(const Output&) const = default;
};

// A back end whose model is a hash. Each KV slot gets a hash of its token, its position and the
// slots before it, and a token is drawn by reading the whole context back through the block table.
// So a wrong, stale or overwritten block changes the output.
class Oracle : public Backend, private BlockStore {
 public:
  static constexpr TokenId kVocabulary = 12;

  // What `request` must give, worked out with no scheduler and no blocks.
  static Output solo_run(const Request& request);

  Oracle(const SchedulerConfig& config, int depth, std::function<TimePoint()> clock);

  int depth() const override { return depth_; }
  void launch(const Step& step) override;
  Status collect(StepResult& result) override;
  BlockStore* block_store() override { return this; }

  // For the steps launched from now on.
  void set_limits(const SchedulerConfig& config) { config_ = config; }

  // Launched and not yet collected, oldest first.
  const std::deque<Step>& in_flight() const { return in_flight_; }

  // A test may set these, to watch, stall or break the back end.
  std::function<void(const Step&)> on_launch = [](const Step&) {};
  std::function<Status()> on_collect = [] { return Status(); };
  std::function<bool(const Step&, const Sample&)> fails = [](const Step&, const Sample&) {
    return false;
  };

 private:
  std::string block_layout() const override { return "hashes"; }
  int64_t block_bytes() const override { return int64_t{8} * config_.block_size; }
  Status read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) override;
  Status write_blocks(std::span<const BlockId> blocks, std::span<const std::byte> bytes) override;
  std::span<std::byte> bytes_of(BlockId block);

  void check(const Step& step) const;
  uint64_t& slot(const Step& step, const Segment& segment, int32_t position);
  uint64_t read_context(const Step& step, const Segment& segment, int32_t length);
  void write_segment(const Step& step, const Segment& segment);

  SchedulerConfig config_;
  int depth_;
  std::function<TimePoint()> clock_;
  std::vector<uint64_t> slots_;
  std::deque<Step> in_flight_;
  std::vector<SampleResult> previous_samples_;
};

}  // namespace takt
