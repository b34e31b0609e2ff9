#include "src/backend/cuda/kv_pool.h"

#include <bit>
#include <limits>
#include <utility>

namespace takt::cuda {

KvPool::KvPool(const OpsConfig& config, bool is_fp8)
    : layers_(config.layers),
      kv_heads_(config.kv_heads),
      head_size_(config.head_size),
      block_size_(config.block_size),
      is_fp8_(is_fp8) {}

Status KvPool::allocate(int32_t blocks) {
  TAKT_CHECK(blocks > 0 && blocks_ == 0);
  const int64_t slots = int64_t{blocks} * block_size_;
  if (slots > std::numeric_limits<int32_t>::max()) {
    return invalid_argument("a KV cache of " + std::to_string(slots) +
                            " tokens is more than the 2^31 - 1 that CUDA takes");
  }
  TAKT_ASSIGN_OR_RETURN(copies_, make_stream());
  TAKT_ASSIGN_OR_RETURN(memory_, allocate_device(blocks * block_bytes(), "the KV cache"));
  blocks_ = blocks;
  return {};
}

int32_t KvPool::block_shift() const { return std::countr_zero(static_cast<uint32_t>(block_size_)); }

KvCache KvPool::layer(int32_t index) const {
  TAKT_CHECK(index >= 0 && index < layers_);
  return {.keys = plane(2 * index),
          .values = plane((2 * index) + 1),
          .kv_heads = kv_heads_,
          .head_size = head_size_,
          .block_shift = block_shift(),
          .is_fp8 = is_fp8_};
}

std::string KvPool::block_layout() const { return is_fp8_ ? "cuda 1, e4m3" : "cuda 1, bf16"; }

Status KvPool::read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) {
  return copy(blocks, bytes, cudaMemcpyDeviceToHost);
}

Status KvPool::write_blocks(std::span<const BlockId> blocks, std::span<const std::byte> bytes) {
  return copy(blocks, {const_cast<std::byte*>(bytes.data()), bytes.size()}, cudaMemcpyHostToDevice);
}

Status KvPool::copy(std::span<const BlockId> blocks, std::span<std::byte> host,
                    cudaMemcpyKind kind) {
  TAKT_CHECK(std::ssize(host) == std::ssize(blocks) * block_bytes());
  std::byte* next = host.data();
  // `rows` pieces of `bytes`, which are `pitch` apart on the device.
  const auto copy_rows = [&](std::byte* device, int64_t pitch, int64_t bytes, int32_t rows) {
    std::pair to(device, pitch);
    std::pair from(std::exchange(next, next + (rows * bytes)), bytes);
    if (kind == cudaMemcpyDeviceToHost) to.swap(from);
    return check(cudaMemcpy2DAsync(to.first, to.second, from.first, from.second, bytes, rows, kind,
                                   copies_.get()),
                 "copying KV blocks");
  };
  // A pitch has 31 bits, so large planes go one at a time.
  const int64_t bytes = plane_block_bytes();
  const bool at_once = bytes * blocks_ <= std::numeric_limits<int32_t>::max();
  const int32_t rows = at_once ? planes() : 1;
  for (const BlockId block : blocks) {
    TAKT_CHECK(block >= 0 && block < blocks_);
    for (int32_t first = 0; first < planes(); first += rows) {
      TAKT_RETURN_IF_ERROR(copy_rows(plane(first) + (block * bytes),
                                     at_once ? bytes * blocks_ : bytes, bytes, rows));
    }
    TAKT_RETURN_IF_ERROR(
        copy_rows(plane(planes()) + (block * id_bytes()), id_bytes(), id_bytes(), 1));
  }
  return synchronise(copies_.get());
}

}  // namespace takt::cuda
