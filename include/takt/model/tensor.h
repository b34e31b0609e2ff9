#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "takt/core/bf16.h"

namespace takt {

enum class DataType : uint8_t { kBf16, kF16, kF32 };

// A row-major weight as a checkpoint stores it; a vector is one row. `data` keeps its storage
// alive and may be unaligned. Dropping the tensor gives the memory back.
struct Tensor {
  DataType type = DataType::kBf16;
  int32_t rows = 0;
  int32_t columns = 0;
  std::shared_ptr<const std::byte> data;

  // Fill `out` with the elements from index `first` on. Safe to call from several threads.
  void read(int64_t first, std::span<Bf16> out) const;
  void read(int64_t first, std::span<float> out) const;
};

}  // namespace takt
