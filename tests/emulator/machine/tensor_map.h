#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "machine/device_memory.h"

// The tensor memory accelerator: tensor maps, swizzles and the movement of one box.
namespace takt::emulator {

constexpr uint32_t kMaxTensorRank = 5;
constexpr uint32_t kChunkBytes = 16;  // the unit that a swizzle moves

// Swizzling over `span` bytes (32, 64 or 128; 16 for none) exclusive-ors the index of a chunk
// within its span with the index of its 128-byte line of shared memory.
constexpr uint32_t swizzled(uint32_t address, uint32_t span) {
  return address ^ ((address >> 3) & (span - kChunkBytes));
}

// What the emulator keeps in the opaque bytes of a CUtensorMap.
struct TensorMap {
  uint64_t address = 0;
  uint64_t reserved = 0;  // CUTLASS clears a bit here to work around a fault of the driver
  uint64_t magic = 0;
  std::array<uint64_t, kMaxTensorRank> extents{};
  std::array<uint64_t, kMaxTensorRank - 1> stride_bytes{};  // of dimensions 1 and up
  std::array<uint16_t, kMaxTensorRank> box{};
  uint8_t rank = 0;
  uint8_t element_bytes = 0;
  uint8_t swizzle_span = 0;
  bool fills_with_nan = false;

  // Faults unless cuTensorMapEncodeTiled wrote these bytes.
  static TensorMap read(const std::byte* opaque);
  [[nodiscard]] uint32_t box_bytes() const;
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

// The arguments of cuTensorMapEncodeTiled.
struct TiledLayout {
  CUtensorMapDataType type;
  uint32_t rank;
  uint64_t address;
  const cuuint64_t* extents;
  const cuuint64_t* stride_bytes;
  const cuuint32_t* box;
  const cuuint32_t* element_strides;
  CUtensorMapInterleave interleave;
  CUtensorMapSwizzle swizzle;
  CUtensorMapL2promotion promotion;
  CUtensorMapFloatOOBfill fill;
};

// Faults on whatever the driver documents as invalid.
TensorMap encode_tensor_map(const TiledLayout& layout);

// One box of a tensor, and the shared-memory address of its image, which decides the swizzle.
struct Box {
  TensorMap map;
  std::array<int32_t, kMaxTensorRank> corner{};
  uint32_t shared_address = 0;
};

// The global memory that the box covers.
std::vector<Range> rows_of(const Box& box);

// Parts of the box outside the tensor are filled on a load and skipped on a store.
void load_box(DeviceMemory& memory, const Box& box, std::byte* image);
void store_box(DeviceMemory& memory, const Box& box, const std::byte* image);

}  // namespace takt::emulator
