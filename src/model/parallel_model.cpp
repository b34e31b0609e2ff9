#include "takt/model/parallel_model.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace takt {
namespace {

using Bytes = std::vector<std::byte>;

// Passes on rank 0's progress for as long as its listener is there, and stops every rank with it.
class SharedProgress {
 public:
  explicit SharedProgress(Progress listener) : listener_(std::move(listener)) {}

  bool report(const Shard& shard, std::string_view what, int64_t done, int64_t total) {
    const std::scoped_lock lock(mutex_);
    if (going_ && shard.rank == 0 && listener_) going_ = listener_(what, done, total);
    return going_;
  }

  void stop() {
    const std::scoped_lock lock(mutex_);
    going_ = false;
  }

 private:
  std::mutex mutex_;
  Progress listener_;
  bool going_ = true;
};

}  // namespace

template <typename T>
Result<std::vector<T>> ParallelModel::gather(std::function<Result<T>(Rank&)> ask) {
  const auto answers = std::make_shared<std::vector<T>>(ranks_);
  const Status status = threads_.run([answers, ask = std::move(ask)](Rank& rank) -> Status {
    TAKT_ASSIGN_OR_RETURN((*answers)[rank.shard.rank], ask(rank));
    return {};
  });
  if (!status.ok()) return status;
  return std::move(*answers);
}

Result<std::unique_ptr<ParallelModel>> ParallelModel::load(const ModelConfig& config, int32_t ranks,
                                                           const Sources& sources,
                                                           const Progress& progress) {
  TAKT_RETURN_IF_ERROR(check_ranks(config, ranks));
  std::unique_ptr<ParallelModel> model(new ParallelModel(ranks));
  const auto shared = std::make_shared<SharedProgress>(progress);
  const Status loaded = model->threads_.run([config, sources, shared](Rank& rank) -> Status {
    TAKT_ASSIGN_OR_RETURN(rank.ops, sources.ops(rank.shard));
    TAKT_ASSIGN_OR_RETURN(const auto checkpoint, sources.checkpoint());
    const Progress report = std::bind_front(&SharedProgress::report, shared, rank.shard);
    TAKT_ASSIGN_OR_RETURN(rank.model,
                          Model::load(config, *checkpoint, *rank.ops, report, rank.shard));
    return {};
  });
  shared->stop();
  TAKT_RETURN_IF_ERROR(loaded);
  TAKT_RETURN_IF_ERROR(model->learn_facts());
  return model;
}

Status ParallelModel::learn_facts() {
  const auto ask = [](Rank& rank) {
    const BlockStore* store = rank.ops->block_store();
    return Facts{.description = rank.ops->description(),
                 .cache_bytes_per_block = rank.ops->cache_bytes_per_block(),
                 .depth = rank.ops->depth(),
                 .block_layout = store != nullptr ? store->block_layout() : "",
                 .block_bytes = store != nullptr ? store->block_bytes() : 0};
  };
  TAKT_ASSIGN_OR_RETURN(const std::vector<Facts> facts, gather<Facts>(ask));
  first_ = facts.front();
  return {};
}

Result<int64_t> ParallelModel::default_cache_bytes() {
  const auto ask = [](Rank& rank) { return rank.ops->default_cache_bytes(); };
  TAKT_ASSIGN_OR_RETURN(const std::vector<int64_t> rooms, gather<int64_t>(ask));
  return std::ranges::min(rooms);
}

Status ParallelModel::allocate_cache(int32_t blocks) {
  TAKT_RETURN_IF_ERROR(
      threads_.run([blocks](Rank& rank) { return rank.ops->allocate_cache(blocks); }));
  return learn_facts();
}

Status ParallelModel::record_pass() {
  return threads_.run([](Rank& rank) { return rank.model->record_pass(); });
}

void ParallelModel::launch(const Step& step) {
  threads_.post([step](Rank& rank) {
    rank.model->launch(step);
    return rank.ops->launch_fault();  // at once, since the others may never get to collect
  });
}

Status ParallelModel::collect(StepResult& result) {
  const auto ask = [](Rank& rank) -> Result<StepResult> {
    StepResult own;
    TAKT_RETURN_IF_ERROR(rank.model->collect(own));
    return own;
  };
  TAKT_ASSIGN_OR_RETURN(std::vector<StepResult> results, gather<StepResult>(ask));
  // Each has gone on with its own tokens, so a difference would corrupt every later one.
  for (const StepResult& other : results) {
    if (!std::ranges::equal(other.samples, results[0].samples, {}, &SampleResult::token,
                            &SampleResult::token)) {
      return internal_error("the ranks drew different tokens");
    }
  }
  result = std::move(results[0]);
  return {};
}

Result<std::vector<std::vector<float>>> ParallelModel::logits(const Step& step) {
  return gather<std::vector<float>>([step](Rank& rank) { return rank.model->logits(step); });
}

std::string ParallelModel::block_layout() const {
  return std::to_string(ranks_) + " ranks of " + first_.block_layout;
}

Status ParallelModel::read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) {
  const int64_t each = first_.block_bytes;
  TAKT_CHECK(std::ssize(bytes) == std::ssize(blocks) * block_bytes());
  const auto ask = [each,
                    ids = std::vector(blocks.begin(), blocks.end())](Rank& rank) -> Result<Bytes> {
    Bytes own(ids.size() * each);
    TAKT_RETURN_IF_ERROR(rank.ops->block_store()->read_blocks(ids, own));
    return own;
  };
  TAKT_ASSIGN_OR_RETURN(const std::vector<Bytes> parts, gather<Bytes>(ask));
  auto next = bytes.begin();
  for (int64_t block = 0; block < std::ssize(blocks); ++block) {
    for (const Bytes& part : parts) next = std::copy_n(part.begin() + (block * each), each, next);
  }
  return {};
}

Status ParallelModel::write_blocks(std::span<const BlockId> blocks,
                                   std::span<const std::byte> bytes) {
  const int64_t each = first_.block_bytes;
  TAKT_CHECK(std::ssize(bytes) == std::ssize(blocks) * block_bytes());
  std::vector<Bytes> parts(ranks_);
  for (int64_t piece = 0; piece < std::ssize(blocks) * ranks_; ++piece) {
    const std::span<const std::byte> from = bytes.subspan(piece * each, each);
    Bytes& part = parts[piece % ranks_];
    part.insert(part.end(), from.begin(), from.end());
  }
  return threads_.run(
      [parts = std::move(parts), ids = std::vector(blocks.begin(), blocks.end())](Rank& rank) {
        return rank.ops->block_store()->write_blocks(ids, parts[rank.shard.rank]);
      });
}

}  // namespace takt
