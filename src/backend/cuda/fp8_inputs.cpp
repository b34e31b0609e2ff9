#include "src/backend/cuda/fp8_inputs.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/gemm_plan.h"

namespace takt::cuda {

Status Fp8Inputs::reserve(int32_t max_rows, int32_t width) {
  if (has_room({.count = max_rows, .width = width})) return {};
  const Fp8Rows all{.count = std::max(rows_, max_rows), .width = std::max(width_, width)};
  TAKT_ASSIGN_OR_RETURN(values_, allocate_device(all.bytes(), "FP8 activations"));
  // A GEMM reads the scales of a whole tile.
  const int64_t scales = int64_t{divide_up(all.count, kMaxTileTokens)} * kMaxTileTokens;
  TAKT_ASSIGN_OR_RETURN(scales_, allocate_zeroed(scales * 4, "FP8 activations", stream_));
  rows_ = all.count;
  width_ = all.width;
  forget_norm();
  return {};
}

Status Fp8Inputs::add_norm(const AddNormArguments& arguments) {
  forget_norm();
  if (arguments.out.is_float || !has_room(arguments.out)) {
    return check(cuda::add_norm(arguments, stream_), "the norm kernel");
  }
  normed_ = arguments.out;
  return check(add_norm_and_quantize(arguments, copy_of(normed_), stream_), "the norm kernel");
}

Result<Fp8Rows> Fp8Inputs::quantize(const RowsView& in) {
  TAKT_CHECK(!in.is_float && has_room(in));
  const RowsView normed = std::exchange(normed_, {});
  if (normed.data != in.data || normed.count != in.count) {
    TAKT_RETURN_IF_ERROR(check(quantize_rows(in, copy_of(in), stream_), "the quantizing kernel"));
  }
  return copy_of(in);
}

Fp8Rows Fp8Inputs::copy_of(const RowsView& in) const {
  return {.data = as<uint8_t>(values_),
          .scales = as<float>(scales_),
          .count = in.count,
          .width = in.width};
}

}  // namespace takt::cuda
