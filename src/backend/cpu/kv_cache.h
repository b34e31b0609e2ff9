#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/layout.h"
#include "src/backend/cpu/prefaulter.h"
#include "takt/backend/cpu/arena.h"
#include "takt/backend/cpu/thread_pool.h"
#include "takt/model/ops.h"

namespace takt::cpu {

// The paged KV cache, and the two ops that use it.
//
// The layout is [block][layer][KV head][tile]. All of a block is in one place, and blocks are
// first used in the order of their ids, so the memory fills from its start.
class KvCache final : public BlockStore {
 public:
  KvCache(const OpsConfig& config, Arena& arena, ThreadPool& pool);

  Status allocate(int32_t blocks);

  // A copied block is its pairs as they lie in the cache, and then its token ids. A write that is
  // refused changes nothing.
  std::string block_layout() const override;
  int64_t block_bytes() const override;
  Status read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) override;
  Status write_blocks(std::span<const BlockId> blocks, std::span<const std::byte> bytes) override;

  // Checks the step's tables, and records its tokens. `step` must outlive the ops.
  void begin_step(const Step& step);
  void rotate_and_store(const Activations& qkv, int layer, const HeadNorms& norms);
  void attend(const Activations& qkv, int layer, const Activations& out);
  void end_step();

  // The tokens of the segment's sequence, from position 0.
  void read_tokens(const Segment& segment, std::span<TokenId> tokens) const;

 private:
  struct Place {
    const Segment* segment;
    int position;
  };

  // Some of a segment's queries of one KV head.
  struct Task {
    const Segment* segment;
    int kv_head;
    int query_begin;
    int query_count;
    // When tasks are split. The thread that completes the last span folds them all.
    AttentionPart* parts;
    int spans_done;
  };

  struct SpanTask {
    Task* task;
    int span;
  };

  std::span<std::byte> pairs_of(BlockId block) const;
  std::span<std::byte> tokens_of(BlockId block) const;
  Status check_copy(std::span<const BlockId> blocks, int64_t bytes) const;
  Status check_tokens(std::span<const std::byte> bytes) const;

  void plan_tasks();
  void split_tasks();
  void compute_rotation(int row);
  TokenId& token_at(const Segment& segment, int position) const;
  CacheView view(const Segment& segment, int layer, int kv_head) const;
  Attention attention(const Task& task, const Activations& qkv, int layer,
                      const Activations& out) const;

  const OpsConfig& config_;
  Arena& arena_;
  ThreadPool& pool_;
  bool bf16_dot_;
  int group_;  // query heads for each KV head
  ptrdiff_t block_pairs_;

  int32_t blocks_ = 0;
  Pair* pairs_ = nullptr;
  TokenId* tokens_ = nullptr;       // [block][slot]
  Activations rotations_ = {};      // [row][cosines, sines]
  AttentionPart* parts_ = nullptr;  // [kMaxParts]
  Prefaulter prefaulter_;           // of pairs_

  const Step* step_ = nullptr;
  std::vector<Place> places_;  // [row]
  std::vector<Task> tasks_;
  std::vector<SpanTask> span_tasks_;  // empty unless the tasks are split
};

}  // namespace takt::cpu
