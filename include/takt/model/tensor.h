#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "takt/core/bf16.h"
#include "takt/model/shard.h"

namespace takt {

// kFp8 is e4m3: no infinities, and 448 at most.
enum class DataType : uint8_t { kBf16, kF16, kF32, kFp8 };

constexpr int32_t element_bytes(DataType type) {
  if (type == DataType::kFp8) return 1;
  return type == DataType::kF32 ? 4 : 2;
}

// What the elements of an FP8 tensor are multiplied by. A block of them shares a value: the whole
// tensor, a row, or 128 x 128.
struct TensorScales {
  int32_t block_rows = 0;
  int32_t block_columns = 0;
  int32_t blocks_across = 0;
  std::vector<float> values;

  float at(int32_t row, int32_t column) const {
    return values[(static_cast<size_t>(row / block_rows) * blocks_across) +
                  (column / block_columns)];
  }
};

// A row-major weight as a checkpoint stores it; a vector is one row. `data` keeps its storage
// alive and may be unaligned. Dropping the tensor gives the memory back.
struct Tensor {
  DataType type = DataType::kBf16;
  int32_t rows = 0;
  int32_t columns = 0;
  std::shared_ptr<const std::byte> data;
  std::shared_ptr<const TensorScales> scales;  // for kFp8, and only for it

  // Fill `out` with the elements from index `first` on, scaled. Safe to call from several threads.
  void read(int64_t first, std::span<Bf16> out) const;
  void read(int64_t first, std::span<float> out) const;

  // Reads no element outside the part. Whole rows share this tensor's storage; others are copied.
  Tensor part(Extent some_rows, Extent some_columns) const;
};

}  // namespace takt
