#pragma once

#include <cstddef>
#include <cstdint>

namespace takt::cuda {

template <typename T>
constexpr T divide_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

// Eight bf16 values are 16 bytes: the widest load, and the unit of TMA's strides.
inline constexpr int32_t kVectorSize = 8;

constexpr int32_t padded(int32_t width) { return divide_up(width, kVectorSize) * kVectorSize; }

// A row-major matrix in device memory, of bf16 or float32. Rows are padded to whole vectors. The
// padding holds anything, and never reaches a result.
struct RowsView {
  void* data = nullptr;
  int32_t count = 0;
  int32_t width = 0;
  bool is_float = false;

  constexpr int32_t stride() const { return padded(width); }
  constexpr int32_t element_bytes() const { return is_float ? 4 : 2; }
  constexpr int64_t row_bytes() const { return int64_t{stride()} * element_bytes(); }
  constexpr int64_t bytes() const { return count * row_bytes(); }

  template <typename T>
  constexpr T* at(int32_t row, int32_t column) const {
    return static_cast<T*>(data) + (int64_t{row} * stride()) + column;
  }
};

// One layer's cache: bf16 or e4m3, [blocks][kv_heads][block_size][head_size] for keys and, right
// after them, for values. A slot is block * block_size + the position within the block.
struct KvCache {
  std::byte* keys = nullptr;
  std::byte* values = nullptr;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t block_shift = 0;  // log2(block_size)
  bool is_fp8 = false;

  // Counts in heads.
  constexpr int64_t row(int32_t slot, int32_t kv_head) const {
    const int64_t page = (int64_t{slot >> block_shift} * kv_heads) + kv_head;
    return (page << block_shift) + (slot & ((1 << block_shift) - 1));
  }

  // In 64 bits: one layer can hold more than 2^31 elements.
  constexpr int64_t offset(int32_t slot, int32_t kv_head) const {
    return row(slot, kv_head) * head_size;
  }
};

// The slot of a sequence's position, given its block table.
constexpr int32_t slot_of(const int32_t* blocks, int32_t block_shift, int32_t position) {
  return (blocks[position >> block_shift] << block_shift) + (position & ((1 << block_shift) - 1));
}

}  // namespace takt::cuda
