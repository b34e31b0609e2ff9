#include "src/backend/cpu/kv_cache.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <string>

#include "kernels/cpu/norm.h"
#include "kernels/cpu/rope.h"
#include "kernels/cpu/target.h"

namespace takt::cpu {
namespace {

// With fewer tasks a thread than this, the last task keeps the other threads waiting for long.
constexpr int kTasksPerThread = 4;
// 17 MiB at most: enough to split one decode of 32 heads at position 131,072.
constexpr int kMaxParts = 16384;

void normalise_heads(const OpsConfig& config, const Vector& weight, float* head, int count) {
  if (weight.data == nullptr) return;
  TAKT_CHECK(weight.size == config.head_size);
  for (; count > 0; --count, head += config.head_size) {
    add_norm(nullptr, head, static_cast<const float*>(weight.data), config.head_size,
             config.norm_epsilon, head);
  }
}

}  // namespace

KvCache::KvCache(const OpsConfig& config, Arena& arena, ThreadPool& pool)
    : config_(config),
      arena_(arena),
      pool_(pool),
      bf16_dot_(current_target().bf16_dot),
      group_(config.heads / config.kv_heads),
      block_pairs_(ptrdiff_t{config.layers} * config.kv_heads * config.block_size *
                   config.head_size) {}

Status KvCache::allocate(int32_t blocks) {
  TAKT_CHECK(blocks > 0 && blocks_ == 0);
  const std::string what = "a KV cache of " + std::to_string(blocks) + " blocks";
  const int64_t pairs = (blocks * block_pairs_) + (kCacheSlackBytes / int64_t{sizeof(Pair)});
  const int64_t slots = int64_t{blocks} * config_.block_size;
  const int64_t rotations = int64_t{config_.max_tokens} * config_.head_size;
  constexpr auto kSmall = Arena::Pages::kSmall;
  TAKT_ASSIGN_OR_RETURN(pairs_, arena_.allocate<Pair>(pairs, Arena::Pages::kHuge, what));
  TAKT_ASSIGN_OR_RETURN(tokens_, arena_.allocate<TokenId>(slots, kSmall, what));
  TAKT_ASSIGN_OR_RETURN(rotations_.data, arena_.allocate<float>(rotations, kSmall, what));
  TAKT_ASSIGN_OR_RETURN(parts_, arena_.allocate<AttentionPart>(kMaxParts, kSmall, what));
  rotations_.stride = config_.head_size;
  blocks_ = blocks;
  return prefaulter_.start(std::as_writable_bytes(std::span(pairs_, pairs)));
}

// The version changes whenever a byte of a block would mean something else.
std::string KvCache::block_layout() const {
  return "cpu v1: bf16, " + std::to_string(config_.block_size) + " slots, " +
         std::to_string(config_.layers) + " layers, " + std::to_string(config_.kv_heads) +
         " KV heads of " + std::to_string(config_.head_size) + ", paired in tiles of " +
         std::to_string(kTileSlots) + ", int32 token ids, " +
         (std::endian::native == std::endian::little ? "little-endian" : "big-endian");
}

int64_t KvCache::block_bytes() const {
  return (block_pairs_ * int64_t{sizeof(Pair)}) + (config_.block_size * int64_t{sizeof(TokenId)});
}

Status KvCache::read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) {
  TAKT_RETURN_IF_ERROR(check_copy(blocks, std::ssize(bytes)));
  for (const BlockId block : blocks) {
    for (const std::span<std::byte> part : {pairs_of(block), tokens_of(block)}) {
      std::memcpy(bytes.data(), part.data(), part.size());
      bytes = bytes.subspan(part.size());
    }
  }
  return {};
}

Status KvCache::write_blocks(std::span<const BlockId> blocks, std::span<const std::byte> bytes) {
  TAKT_RETURN_IF_ERROR(check_copy(blocks, std::ssize(bytes)));
  TAKT_RETURN_IF_ERROR(check_tokens(bytes));
  for (const BlockId block : blocks) {
    for (const std::span<std::byte> part : {pairs_of(block), tokens_of(block)}) {
      std::memcpy(part.data(), bytes.data(), part.size());
      bytes = bytes.subspan(part.size());
    }
  }
  return {};
}

std::span<std::byte> KvCache::pairs_of(BlockId block) const {
  return std::as_writable_bytes(std::span(pairs_ + (block * block_pairs_), block_pairs_));
}

std::span<std::byte> KvCache::tokens_of(BlockId block) const {
  const ptrdiff_t slots = config_.block_size;
  return std::as_writable_bytes(std::span(tokens_ + (block * slots), slots));
}

Status KvCache::check_copy(std::span<const BlockId> blocks, int64_t bytes) const {
  if (bytes != std::ssize(blocks) * block_bytes()) {
    return invalid_argument(std::to_string(bytes) + " bytes are not " +
                            std::to_string(blocks.size()) + " blocks of " +
                            std::to_string(block_bytes()));
  }
  for (const BlockId block : blocks) {
    if (block < 0 || block >= blocks_) {
      return invalid_argument("there is no block " + std::to_string(block) + " in a KV cache of " +
                              std::to_string(blocks_));
    }
  }
  return {};
}

// Penalties index the logits with these ids. Keys and values index nothing, and at worst make the
// logits of the sequences that read them not finite.
Status KvCache::check_tokens(std::span<const std::byte> bytes) const {
  for (; !bytes.empty(); bytes = bytes.subspan(block_bytes())) {
    for (size_t slot = 0; slot < static_cast<size_t>(config_.block_size); ++slot) {
      TokenId token = 0;
      std::memcpy(&token, &bytes[(block_pairs_ * sizeof(Pair)) + (slot * sizeof(token))],
                  sizeof(token));
      if (token < 0 || token >= config_.vocabulary_size) {
        return invalid_argument("a block holds token id " + std::to_string(token) +
                                ", outside the vocabulary of " +
                                std::to_string(config_.vocabulary_size));
      }
    }
  }
  return {};
}

void KvCache::begin_step(const Step& step) {
  step_ = &step;
  prefaulter_.pause();
  for (const BlockId block : step.blocks) TAKT_CHECK(block >= 0 && block < blocks_);
  places_.clear();
  for (const Segment& segment : step.segments) {
    const int end = segment.position + segment.token_count;
    TAKT_CHECK(segment.position >= 0 && segment.token_count > 0 && end <= config_.max_positions);
    TAKT_CHECK(segment.block_count >= divide_up(end, config_.block_size));
    TAKT_CHECK(segment.block_begin + segment.block_count <= std::ssize(step.blocks));
    TAKT_CHECK(segment.token_begin == std::ssize(places_));
    TAKT_CHECK(segment.token_begin + segment.token_count <= std::ssize(step.tokens));
    for (int position = segment.position; position < end; ++position) {
      token_at(segment, position) = step.tokens[places_.size()];
      places_.push_back({&segment, position});
    }
  }
  TAKT_CHECK(places_.size() == step.tokens.size());
  pool_.for_each(static_cast<int>(places_.size()), [this](int row) { compute_rotation(row); });
  plan_tasks();
  split_tasks();
}

void KvCache::end_step() {
  const BlockId used = step_->blocks.empty() ? 0 : std::ranges::max(step_->blocks) + 1;
  prefaulter_.resume(used * block_pairs_ * sizeof(Pair));
  step_ = nullptr;
}

void KvCache::compute_rotation(int row) {
  const auto position = static_cast<float>(places_[row].position);
  const int half = config_.head_size / 2;
  float* rotation = rotations_.row(row);
  for (int pair = 0; pair < half; ++pair) {
    const float angle = position * config_.rope_frequencies[pair];
    rotation[pair] = std::cos(angle) * config_.rope_scale;
    rotation[half + pair] = std::sin(angle) * config_.rope_scale;
  }
}

// A head's queries are listed from the latest position to the earliest, so that the list ends with
// short tasks and the threads finish together.
void KvCache::plan_tasks() {
  tasks_.clear();
  for (const Segment& segment : step_->segments) {
    const int queries = segment.token_count * group_;
    for (int kv_head = 0; kv_head < config_.kv_heads; ++kv_head) {
      for (int end = queries; end > 0; end -= kMaxAttentionQueries) {
        const int count = std::min(end, kMaxAttentionQueries);
        tasks_.push_back({&segment, kv_head, end - count, count});
      }
    }
  }
}

// A lone decode has only as many tasks as KV heads, so its context is shared out as well.
void KvCache::split_tasks() {
  span_tasks_.clear();
  if (pool_.threads() == 1 || std::ssize(tasks_) >= ptrdiff_t{kTasksPerThread} * pool_.threads()) {
    return;
  }
  int parts = 0;
  for (Task& task : tasks_) {
    const int last_token = (task.query_begin + task.query_count - 1) / group_;
    const int spans = ((task.segment->position + last_token) / kSpanPositions) + 1;
    if (parts + (spans * task.query_count) > kMaxParts) {
      span_tasks_.clear();
      return;
    }
    task.parts = parts_ + parts;
    for (int span = 0; span < spans; ++span) span_tasks_.push_back({&task, span});
    parts += spans * task.query_count;
  }
  if (span_tasks_.size() == tasks_.size()) span_tasks_.clear();
}

void KvCache::rotate_and_store(const Activations& qkv, int layer, const HeadNorms& norms) {
  const ptrdiff_t head_size = config_.head_size;
  const int rows = static_cast<int>(places_.size());
  // Sixteen slots share each cache line of keys, so threads take rows in runs of as many.
  pool_.for_ranges(divide_up(rows, kTileSlots), [&](int begin, int end, int /*thread*/) {
    for (int row = begin * kTileSlots; row < std::min(end * kTileSlots, rows); ++row) {
      float* keys = qkv.row(row) + (config_.heads * head_size);
      normalise_heads(config_, norms.query, qkv.row(row), config_.heads);
      normalise_heads(config_, norms.key, keys, config_.kv_heads);
      for (int kv_head = 0; kv_head < config_.kv_heads; ++kv_head) {
        const float* key = keys + (kv_head * head_size);
        const HeadGroup heads = {.queries = qkv.row(row) + (kv_head * head_size * group_),
                                 .key = key,
                                 .value = key + (config_.kv_heads * head_size),
                                 .bf16_queries = bf16_dot_,
                                 .query_heads = group_};
        cpu::rotate_and_store(heads, rotations_.row(row),
                              view(*places_[row].segment, layer, kv_head), places_[row].position);
      }
    }
  });
}

void KvCache::attend(const Activations& qkv, int layer, const Activations& out) {
  if (span_tasks_.empty()) {
    pool_.for_each(static_cast<int>(tasks_.size()),
                   [&](int i) { cpu::attend(attention(tasks_[i], qkv, layer, out)); });
    return;
  }
  pool_.for_each(static_cast<int>(span_tasks_.size()), [&](int i) {
    Task& task = *span_tasks_[i].task;
    const Attention whole = attention(task, qkv, layer, out);
    attend_span(whole, span_tasks_[i].span, task.parts);
    // The count runs on from layer to layer.
    if (++std::atomic_ref(task.spans_done) % whole.spans() == 0)
      finish_attention(whole, task.parts);
  });
}

void KvCache::read_tokens(const Segment& segment, std::span<TokenId> tokens) const {
  int position = 0;
  for (TokenId& token : tokens) token = token_at(segment, position++);
}

TokenId& KvCache::token_at(const Segment& segment, int position) const {
  const ptrdiff_t block = step_->blocks[segment.block_begin + (position / config_.block_size)];
  return tokens_[(block * config_.block_size) + (position % config_.block_size)];
}

CacheView KvCache::view(const Segment& segment, int layer, int kv_head) const {
  TAKT_CHECK(layer >= 0 && layer < config_.layers);
  const ptrdiff_t head = (ptrdiff_t{layer} * config_.kv_heads) + kv_head;
  return {.data = pairs_ + (head * config_.block_size * config_.head_size),
          .block_stride = block_pairs_,
          .blocks = &step_->blocks[segment.block_begin],
          .block_shift = std::countr_zero(static_cast<unsigned>(config_.block_size)),
          .head_size = config_.head_size};
}

Attention KvCache::attention(const Task& task, const Activations& qkv, int layer,
                             const Activations& out) const {
  const int row = task.segment->token_begin;
  const ptrdiff_t column = ptrdiff_t{task.kv_head} * group_ * config_.head_size;
  return {.queries = {qkv.row(row) + column, qkv.stride},
          .out = {out.row(row) + column, out.stride},
          .cache = view(*task.segment, layer, task.kv_head),
          .group = group_,
          .position = task.segment->position,
          .query_begin = task.query_begin,
          .query_count = task.query_count,
          .bf16_dot = bf16_dot_};
}

}  // namespace takt::cpu
