#include "machine/tensor_map.h"

#include <algorithm>
#include <cstring>

#include "fault.h"

namespace takt::emulator {
namespace {

constexpr uint64_t kMagic = 0x70614D726F736E54;
constexpr uint32_t kMaxBoxExtent = 256;
constexpr uint32_t kMaxRowBytes = kMaxBoxExtent * 8;

// By CUtensorMapDataType. Later types are packed ones that need a newer card.
constexpr std::array<uint8_t, 13> kElementBytes = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

void require(bool holds, std::string_view rule) {
  if (!holds) fail(cudaErrorInvalidValue, rule);
}

void check_dimension(const TiledLayout& layout, uint32_t axis) {
  require(layout.extents[axis] >= 1 && layout.extents[axis] <= uint64_t{1} << 32,
          "globalDim must be from 1 to 2^32");
  require(layout.box[axis] >= 1 && layout.box[axis] <= kMaxBoxExtent,
          "boxDim must be from 1 to 256");
  require(layout.element_strides[axis] >= 1 && layout.element_strides[axis] <= 8,
          "elementStrides must be from 1 to 8");
  if (axis == 0) return;
  const uint64_t stride = layout.stride_bytes[axis - 1];
  require(stride % 16 == 0 && stride < uint64_t{1} << 40,
          "globalStrides must be multiples of 16 below 2^40");
  require(layout.element_strides[axis] == 1, "the emulator implements only elementStrides of 1");
}

// The part of one innermost row of a box that lies inside the tensor.
struct Row {
  uint64_t address = 0;
  uint32_t skipped_bytes = 0;
  uint32_t bytes = 0;
};

// Calls visit(offset of the row in the unswizzled image, row).
template <class F>
void for_each_row(const Box& box, F visit) {
  const TensorMap& map = box.map;
  const auto extent = [&](size_t axis) { return static_cast<int64_t>(map.extents[axis]); };
  const int64_t first = std::max<int64_t>(box.corner[0], 0);
  const int64_t last = std::min(int64_t{box.corner[0]} + map.box[0], extent(0));
  Row inner;
  if (first < last) {
    inner = {map.address + static_cast<uint64_t>(first * map.element_bytes),
             static_cast<uint32_t>((first - box.corner[0]) * map.element_bytes),
             static_cast<uint32_t>((last - first) * map.element_bytes)};
  }
  const uint32_t box_bytes = map.box_bytes();
  std::array<uint32_t, kMaxTensorRank> index{};
  for (uint32_t offset = 0; offset < box_bytes; offset += map.box[0] * map.element_bytes) {
    Row row = inner;
    for (size_t axis = 1; axis < map.rank; ++axis) {
      const int64_t coordinate = int64_t{box.corner[axis]} + index[axis];
      if (coordinate < 0 || coordinate >= extent(axis)) row.bytes = 0;
      row.address += static_cast<uint64_t>(coordinate) * map.stride_bytes[axis - 1];
    }
    visit(offset, row);
    for (size_t axis = 1; axis < map.rank && ++index[axis] == map.box[axis]; ++axis)
      index[axis] = 0;
  }
}

uint32_t image_offset(const Box& box, uint32_t offset) {
  return swizzled(box.shared_address + offset, box.map.swizzle_span) - box.shared_address;
}

}  // namespace

TensorMap TensorMap::read(const std::byte* opaque) {
  TensorMap map;
  std::memcpy(&map, opaque, sizeof(map));
  if (map.magic != kMagic) undefined("the operand is not an encoded tensor map");
  return map;
}

uint32_t TensorMap::box_bytes() const {
  uint64_t bytes = element_bytes;
  for (size_t axis = 0; axis < rank; ++axis) bytes *= box[axis];
  return static_cast<uint32_t>(std::min<uint64_t>(bytes, UINT32_MAX));
}

TensorMap encode_tensor_map(const TiledLayout& layout) {
  require(static_cast<size_t>(layout.type) < kElementBytes.size(), "bad tensorDataType");
  require(layout.rank >= 1 && layout.rank <= kMaxTensorRank, "tensorRank must be from 1 to 5");
  require(layout.address % 16 == 0, "globalAddress must be aligned to 16 bytes");
  require(layout.swizzle <= CU_TENSOR_MAP_SWIZZLE_128B, "bad swizzle for this card");
  require(layout.promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B, "bad l2Promotion");
  require(layout.interleave == CU_TENSOR_MAP_INTERLEAVE_NONE,
          "the emulator does not implement interleaved layouts");
  require(layout.type < CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
          "the emulator does not implement tf32 tensors");
  TensorMap map{.address = layout.address,
                .magic = kMagic,
                .rank = static_cast<uint8_t>(layout.rank),
                .element_bytes = kElementBytes[layout.type],
                .swizzle_span = static_cast<uint8_t>(kChunkBytes << layout.swizzle),
                .fills_with_nan = layout.fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE};
  require(!map.fills_with_nan || layout.type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
          "oobFill with NaN needs a floating-point type");
  for (uint32_t axis = 0; axis < layout.rank; ++axis) {
    check_dimension(layout, axis);
    map.extents[axis] = layout.extents[axis];
    map.box[axis] = static_cast<uint16_t>(layout.box[axis]);
    if (axis > 0) map.stride_bytes[axis - 1] = layout.stride_bytes[axis - 1];
  }
  const uint32_t row_bytes = layout.box[0] * map.element_bytes;
  require(row_bytes % kChunkBytes == 0, "boxDim[0] must span a multiple of 16 bytes");
  if (layout.swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) {
    require(row_bytes <= map.swizzle_span, "boxDim[0] must not exceed the swizzle span");
    require(row_bytes == map.swizzle_span,
            "the emulator does not implement rows narrower than the swizzle span");
  }
  return map;
}

std::vector<Range> rows_of(const Box& box) {
  std::vector<Range> rows;
  for_each_row(box, [&](uint32_t /*offset*/, const Row& row) {
    if (row.bytes != 0) rows.push_back({row.address, row.bytes});
  });
  return rows;
}

void load_box(DeviceMemory& memory, const Box& box, std::byte* image) {
  const uint32_t row_bytes = box.map.box[0] * box.map.element_bytes;
  std::array<std::byte, kMaxRowBytes> padded;
  Window window;
  for_each_row(box, [&](uint32_t offset, const Row& row) {
    if (row.bytes != 0 && !window.holds(row.address, row.bytes)) {
      window = memory.window(row.address, row.bytes);
    }
    const std::byte* source = padded.data();
    if (row.bytes == row_bytes) {
      source = window.at(row.address);
    } else {
      std::memset(padded.data(), box.map.fills_with_nan ? kPoison : 0, row_bytes);
      if (row.bytes != 0)
        std::memcpy(&padded[row.skipped_bytes], window.at(row.address), row.bytes);
    }
    for (uint32_t chunk = 0; chunk < row_bytes; chunk += kChunkBytes) {
      std::memcpy(image + image_offset(box, offset + chunk), source + chunk, kChunkBytes);
    }
  });
}

void store_box(DeviceMemory& memory, const Box& box, const std::byte* image) {
  const uint32_t row_bytes = box.map.box[0] * box.map.element_bytes;
  std::array<std::byte, kMaxRowBytes> plain;
  for_each_row(box, [&](uint32_t offset, const Row& row) {
    if (row.bytes == 0) return;
    for (uint32_t chunk = 0; chunk < row_bytes; chunk += kChunkBytes) {
      std::memcpy(&plain[chunk], image + image_offset(box, offset + chunk), kChunkBytes);
    }
    std::memcpy(memory.translate(row.address, row.bytes), &plain[row.skipped_bytes], row.bytes);
  });
}

}  // namespace takt::emulator
