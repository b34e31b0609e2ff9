#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "kernels/cuda/rows.h"
#include "src/backend/cuda/device.h"
#include "takt/core/backend.h"
#include "takt/model/ops.h"

namespace takt::cuda {

// The KV cache's memory: a plane of each layer's keys and then one of its values, and after the
// last layer the token ids. A block on the host is its piece of each of these, in that order.
class KvPool final : public BlockStore {
 public:
  KvPool(const OpsConfig& config, bool is_fp8);

  Status allocate(int32_t blocks);
  int32_t blocks() const { return blocks_; }

  int32_t block_shift() const;
  KvCache layer(int32_t index) const;
  TokenId* slot_tokens() const { return reinterpret_cast<TokenId*>(plane(planes())); }

  std::string block_layout() const override;
  int64_t block_bytes() const override { return (planes() * plane_block_bytes()) + id_bytes(); }
  Status read_blocks(std::span<const BlockId> blocks, std::span<std::byte> bytes) override;
  Status write_blocks(std::span<const BlockId> blocks, std::span<const std::byte> bytes) override;

 private:
  int32_t planes() const { return 2 * layers_; }
  int64_t plane_block_bytes() const {
    return int64_t{is_fp8_ ? 1 : 2} * kv_heads_ * block_size_ * head_size_;
  }
  int64_t id_bytes() const { return block_size_ * int64_t{sizeof(TokenId)}; }
  std::byte* plane(int32_t index) const {
    return as<std::byte>(memory_) + (plane_block_bytes() * blocks_ * index);
  }
  Status copy(std::span<const BlockId> blocks, std::span<std::byte> host, cudaMemcpyKind kind);

  int32_t layers_;
  int32_t kv_heads_;
  int32_t head_size_;
  int32_t block_size_;
  bool is_fp8_;
  int32_t blocks_ = 0;
  DeviceMemory memory_;
  StreamHandle copies_;  // of its own, so that they do not wait for the steps in flight
};

}  // namespace takt::cuda
