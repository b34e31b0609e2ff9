#include "src/backend/cuda/weight_store.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "kernels/cuda/quantize.h"

namespace takt::cuda {
namespace {

// A copy of this size takes some hundred microseconds, against ten to start one.
constexpr int64_t kStagingBytes = int64_t{4} << 20;
constexpr int64_t kMaxColumns = kStagingBytes / sizeof(Bf16);
// Keeps the kernels' 32-bit row and tile arithmetic far from overflow.
constexpr int64_t kMaxRows = int64_t{1} << 24;

std::string shape_of(int64_t rows, int64_t columns) {
  return std::to_string(rows) + " x " + std::to_string(columns);
}

Status cannot_join(const Tensor& first, const Tensor& second) {
  return invalid_argument("weights of " + shape_of(first.rows, first.columns) + " and " +
                          shape_of(second.rows, second.columns) + " cannot form one matrix");
}

// The GEMM can change a row's scale between stages, and nowhere else.
bool fits_fp8_gemm(const Tensor& part) {
  return part.type == DataType::kFp8 &&
         (part.scales->blocks_across == 1 || part.scales->block_columns == stage_depth(true));
}

// Scales along K would add 3% to the bytes of a row, so groups of rows share theirs where they can.
WeightScales layout_of_scales(std::span<const Tensor> parts) {
  constexpr int32_t kGroupShift = 3;
  static_assert(kGateRows == 1 << kGroupShift);
  WeightScales layout{.row_shift = kGroupShift};
  for (const Tensor& part : parts) {
    layout.per_row = std::max(layout.per_row, part.scales->blocks_across);
    if (part.rows % kGateRows != 0 || part.scales->block_rows % kGateRows != 0) {
      layout.row_shift = 0;
    }
  }
  return layout;
}

}  // namespace

Status WeightStore::initialise(cudaStream_t stream) {
  stream_ = stream;
  for (Staging& staging : staging_) {
    TAKT_ASSIGN_OR_RETURN(staging.memory, allocate_pinned(kStagingBytes, "loading weights"));
    TAKT_ASSIGN_OR_RETURN(staging.copied, make_event());
  }
  return {};
}

Result<const GemmWeights*> WeightStore::add(std::span<const Tensor> parts, Fp8Use fp8) {
  TAKT_CHECK(!parts.empty());
  int64_t rows = 0;
  for (const Tensor& part : parts) {
    if (part.columns != parts.front().columns) return cannot_join(parts.front(), part);
    rows += part.rows;
  }
  const auto origin = [&](int32_t row) {
    auto part = parts.begin();
    for (; row >= part->rows; ++part) row -= part->rows;
    return Origin{.part = *part, .row = row};
  };
  return store({.parts = parts, .rows = rows, .origin = origin}, fp8);
}

Result<const GemmWeights*> WeightStore::add_gated(const Tensor& gate, const Tensor& up,
                                                  Fp8Use fp8) {
  if (gate.rows != up.rows || gate.columns != up.columns) return cannot_join(gate, up);
  const std::array parts = {gate, up};
  const int64_t rows = divide_up<int64_t>(gate.rows, kGateRows) * 2 * kGateRows;
  const auto origin = [&](int32_t row) {
    const int32_t turn = row / kGateRows;
    return Origin{.part = parts[turn % 2], .row = (turn / 2 * kGateRows) + (row % kGateRows)};
  };
  return store({.parts = parts, .rows = rows, .origin = origin}, fp8);
}

void WeightStore::Source::read_bf16(int32_t row, std::byte* target) const {
  const Origin from = origin(row);
  if (from.row >= from.part.rows) return;
  from.part.read(int64_t{from.row} * from.part.columns,
                 std::span(reinterpret_cast<Bf16*>(target), from.part.columns));
}

Result<const GemmWeights*> WeightStore::store(const Source& source, Fp8Use fp8) {
  const int32_t width = source.parts.front().columns;
  if (source.rows < 1 || source.rows > kMaxRows || width < 1 || width > kMaxColumns) {
    return invalid_argument("a weight of " + shape_of(source.rows, width) +
                            " is outside the 1 x 1 to " + shape_of(kMaxRows, kMaxColumns) +
                            " that CUDA takes");
  }
  GemmWeights weights{.rows = static_cast<int32_t>(source.rows), .depth = width};
  if (fp8 != Fp8Use::kNever && std::ranges::all_of(source.parts, fits_fp8_gemm)) {
    TAKT_RETURN_IF_ERROR(copy_fp8(source, weights));
  } else if (fp8 == Fp8Use::kAlways) {
    TAKT_RETURN_IF_ERROR(quantize(source, weights));
  } else {
    TAKT_RETURN_IF_ERROR(copy_bf16(source, weights));
  }
  return &matrices_.emplace_back(weights);
}

Status WeightStore::copy_bf16(const Source& source, GemmWeights& weights) {
  TAKT_ASSIGN_OR_RETURN(weights.data, upload(weights.rows, weights.bf16_rows().row_bytes(),
                                             std::bind_front(&Source::read_bf16, &source)));
  return {};
}

Status WeightStore::copy_fp8(const Source& source, GemmWeights& weights) {
  const auto fill_values = [&](int32_t row, std::byte* target) {
    const Origin from = source.origin(row);
    if (from.row >= from.part.rows) return;
    std::memcpy(target, from.part.data.get() + (int64_t{from.row} * weights.depth), weights.depth);
  };
  const int64_t row_bytes = Fp8Rows{.width = weights.depth}.row_bytes();
  TAKT_ASSIGN_OR_RETURN(weights.data, upload(weights.rows, row_bytes, fill_values));

  const WeightScales layout = layout_of_scales(source.parts);
  const auto fill_scales = [&](int32_t group, std::byte* target) {
    const Origin from = source.origin(group << layout.row_shift);
    if (from.row >= from.part.rows) return;
    auto* scales = reinterpret_cast<float*>(target);
    for (int32_t stage = 0; stage < layout.per_row; ++stage) {
      scales[stage] = from.part.scales->at(from.row, stage * stage_depth(true));
    }
  };
  TAKT_ASSIGN_OR_RETURN(const void* scales, upload(weights.rows >> layout.row_shift,
                                                   int64_t{layout.per_row} * 4, fill_scales));
  weights.scales = layout;
  weights.scales.data = static_cast<const float*>(scales);
  return {};
}

// On the device, a staging buffer at a time, so that it never holds a whole matrix in bf16.
Status WeightStore::quantize(const Source& source, GemmWeights& weights) {
  if (!unquantized_) {
    TAKT_ASSIGN_OR_RETURN(unquantized_, allocate_device(kStagingBytes, "quantizing weights"));
  }
  const Fp8Rows all{.count = weights.rows, .width = weights.depth};
  TAKT_ASSIGN_OR_RETURN(weights.data, allocate(all.bytes()));
  TAKT_ASSIGN_OR_RETURN(void* scales, allocate(int64_t{all.count} * 4));
  weights.scales.data = static_cast<const float*>(scales);
  const auto send = [&](int32_t first, int32_t count, const void* staged) {
    const RowsView in{.data = unquantized_.get(), .count = count, .width = all.width};
    const Fp8Rows out{.data = static_cast<uint8_t*>(weights.data) + (first * all.row_bytes()),
                      .scales = static_cast<float*>(scales) + first,
                      .count = count,
                      .width = all.width};
    TAKT_RETURN_IF_ERROR(upload_async(in.data, staged, in.bytes(), stream_));
    return check(quantize_rows(in, out, stream_), "quantizing weights");
  };
  return stage(all.count, weights.bf16_rows().row_bytes(),
               std::bind_front(&Source::read_bf16, &source), send);
}

Result<void*> WeightStore::allocate(int64_t bytes) {
  TAKT_ASSIGN_OR_RETURN(DeviceMemory memory, allocate_device(bytes, "weights"));
  return memory_.emplace_back(std::move(memory)).get();
}

Result<void*> WeightStore::upload(int32_t rows, int64_t row_bytes, const FillRow& fill) {
  TAKT_ASSIGN_OR_RETURN(void* data, allocate(rows * row_bytes));
  const auto send = [&](int32_t first, int32_t count, const void* staged) {
    return upload_async(static_cast<std::byte*>(data) + (first * row_bytes), staged,
                        count * row_bytes, stream_);
  };
  TAKT_RETURN_IF_ERROR(stage(rows, row_bytes, fill, send));
  return data;
}

Status WeightStore::stage(int32_t rows, int64_t row_bytes, const FillRow& fill,
                          const SendRows& send) {
  const auto rows_at_once = static_cast<int32_t>(kStagingBytes / row_bytes);
  for (int32_t first = 0; first < rows; first += rows_at_once) {
    const Staging& staging = staging_[turn_++ % staging_.size()];
    // An event that has never been recorded counts as complete.
    TAKT_RETURN_IF_ERROR(check(cudaEventSynchronize(staging.copied.get()), "loading weights"));
    const int32_t count = std::min(rows_at_once, rows - first);
    for (int32_t row = 0; row < count; ++row) {
      std::byte* target = as<std::byte>(staging.memory) + (row * row_bytes);
      std::memset(target, 0, row_bytes);
      fill(first + row, target);
    }
    TAKT_RETURN_IF_ERROR(send(first, count, staging.memory.get()));
    TAKT_RETURN_IF_ERROR(check(cudaEventRecord(staging.copied.get(), stream_), "cudaEventRecord"));
  }
  return {};
}

}  // namespace takt::cuda
