#include "src/backend/cuda/weight_store.h"

#include <algorithm>
#include <string>

#include "kernels/cuda/gemm.h"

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

}  // namespace

Status WeightStore::initialise(cudaStream_t stream) {
  stream_ = stream;
  for (Staging& staging : staging_) {
    TAKT_ASSIGN_OR_RETURN(staging.memory, allocate_pinned(kStagingBytes, "loading weights"));
    TAKT_ASSIGN_OR_RETURN(staging.copied, make_event());
  }
  return {};
}

Result<RowsView> WeightStore::add(std::span<const Tensor> parts) {
  TAKT_CHECK(!parts.empty());
  int64_t rows = 0;
  for (const Tensor& part : parts) {
    if (part.columns != parts.front().columns) return cannot_join(parts.front(), part);
    rows += part.rows;
  }
  return upload(rows, parts.front().columns, [&](int32_t row, std::span<Bf16> values) {
    auto part = parts.begin();
    for (; row >= part->rows; ++part) row -= part->rows;
    part->read(int64_t{row} * part->columns, values);
  });
}

Result<RowsView> WeightStore::add_gated(const Tensor& gate, const Tensor& up) {
  if (gate.rows != up.rows || gate.columns != up.columns) return cannot_join(gate, up);
  const int64_t rows = divide_up<int64_t>(gate.rows, kGateRows) * 2 * kGateRows;
  return upload(rows, gate.columns, [&](int32_t row, std::span<Bf16> values) {
    const int32_t turn = row / kGateRows;
    const int32_t source = (turn / 2 * kGateRows) + (row % kGateRows);
    const Tensor& part = turn % 2 == 0 ? gate : up;
    if (source < part.rows) part.read(int64_t{source} * part.columns, values);
  });
}

Result<RowsView> WeightStore::upload(int64_t rows, int32_t width, const FillRow& fill) {
  if (rows < 1 || rows > kMaxRows || width < 1 || width > kMaxColumns) {
    return invalid_argument("a weight of " + shape_of(rows, width) + " is outside the 1 x 1 to " +
                            shape_of(kMaxRows, kMaxColumns) + " that CUDA takes");
  }
  RowsView view{.count = static_cast<int32_t>(rows), .width = width};
  TAKT_ASSIGN_OR_RETURN(DeviceMemory memory, allocate_device(view.bytes(), "weights"));
  view.data = matrices_.emplace_back(std::move(memory)).get();

  const auto rows_at_once = static_cast<int32_t>(kStagingBytes / view.row_bytes());
  for (int32_t first = 0; first < view.count; first += rows_at_once) {
    const Staging& staging = staging_[first / rows_at_once % staging_.size()];
    // An event that has never been recorded counts as complete.
    TAKT_RETURN_IF_ERROR(check(cudaEventSynchronize(staging.copied.get()), "loading weights"));
    RowsView staged = view;
    staged.data = staging.memory.get();
    staged.count = std::min(rows_at_once, view.count - first);
    for (int32_t row = 0; row < staged.count; ++row) {
      const std::span values(staged.at<Bf16>(row, 0), staged.stride());
      std::ranges::fill(values, Bf16{0});
      fill(first + row, values.first(width));
    }
    TAKT_RETURN_IF_ERROR(
        upload_async(view.at<Bf16>(first, 0), staged.data, staged.bytes(), stream_));
    TAKT_RETURN_IF_ERROR(check(cudaEventRecord(staging.copied.get(), stream_), "cudaEventRecord"));
  }
  return view;
}

}  // namespace takt::cuda
