#include "src/backend/cuda/collectives.h"

#include <utility>

namespace takt::cuda {

Status Collectives::initialise(std::shared_ptr<GpuGroup> group, const OpsConfig& config,
                               cudaStream_t stream) {
  TAKT_CHECK(group != nullptr && group->ranks() == config.shard.ranks);
  group_ = std::move(group);
  shard_ = config.shard;
  stream_ = stream;
  RowsView part{.count = config.max_sequences,
                .width = shard_.table_rows(config.vocabulary_size).count,
                .is_float = true};
  TAKT_ASSIGN_OR_RETURN(gathered_,
                        allocate_zeroed(shard_.ranks * part.bytes(), "gathering logits", stream));
  part.data = as<std::byte>(gathered_) + (shard_.rank * part.bytes());
  TAKT_RETURN_IF_ERROR(synchronise(stream));
  group_->await_ranks();
  TAKT_RETURN_IF_ERROR(all_reduce(part));
  TAKT_RETURN_IF_ERROR(group_->all_gather(shard_.rank, part, gathered_.get(), stream));
  return synchronise(stream);
}

Status Collectives::all_gather(const RowsView& part, const RowsView& whole) {
  TAKT_CHECK(part.is_float && whole.is_float && part.count == whole.count);
  TAKT_CHECK(part.width == shard_.table_rows(whole.width).count);
  TAKT_RETURN_IF_ERROR(group_->all_gather(shard_.rank, part, gathered_.get(), stream_));
  for (int32_t rank = 0; rank < shard_.ranks; ++rank) {
    const Extent columns = Shard{.rank = rank, .ranks = shard_.ranks}.table_rows(whole.width);
    const cudaError_t error = cudaMemcpy2DAsync(
        whole.at<float>(0, columns.first), whole.row_bytes(),
        as<std::byte>(gathered_) + (rank * part.bytes()), part.row_bytes(),
        columns.count * sizeof(float), part.count, cudaMemcpyDeviceToDevice, stream_);
    TAKT_RETURN_IF_ERROR(check(error, "joining the ranks' logits"));
  }
  return {};
}

}  // namespace takt::cuda
