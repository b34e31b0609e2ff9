#include "src/backend/cpu/weights.h"

#include <algorithm>
#include <array>
#include <string>

#include "kernels/cpu/layout.h"

namespace takt::cpu {
namespace {

// Far above any model, and low enough that index arithmetic on rows fits in an int.
constexpr int64_t kMaxSide = 1 << 24;
// Inputs transposed at a time: their pairs take at most 16 KiB, which stays in the L1 cache.
constexpr int kRunInputs = 256;

std::string shape_of(const Tensor& tensor) {
  return std::to_string(tensor.rows) + " x " + std::to_string(tensor.columns);
}

// The row count of the parts, one above the other.
Result<int> stacked_rows(std::span<const Tensor> parts) {
  TAKT_CHECK(!parts.empty());
  int64_t rows = 0;
  for (const Tensor& part : parts) {
    rows += part.rows;
    if (part.rows < 1 || part.columns < 1 || rows > kMaxSide || part.columns > kMaxSide) {
      return invalid_argument("the CPU back end cannot hold a matrix of " + shape_of(part));
    }
    if (part.columns != parts[0].columns) {
      return invalid_argument("cannot stack matrices of " + shape_of(parts[0]) + " and " +
                              shape_of(part));
    }
  }
  return static_cast<int>(rows);
}

// Rows past the last part are zeros.
void read_row(std::span<const Tensor> parts, int64_t row, int column, std::span<Bf16> out) {
  for (const Tensor& part : parts) {
    if (row < part.rows) {
      part.read((row * part.columns) + column, out);
      return;
    }
    row -= part.rows;
  }
  std::ranges::fill(out, Bf16{0});
}

}  // namespace

int Weights::panels(int outputs, bool gated) const {
  return divide_up(outputs, gated ? lanes_ : 2 * lanes_);
}

Result<Matrix> Weights::pack(std::span<const Tensor> parts) {
  TAKT_ASSIGN_OR_RETURN(const int outputs, stacked_rows(parts));
  return pack_panels(parts, parts, outputs, false);
}

Result<Matrix> Weights::pack_gated(const Tensor& gate, const Tensor& up) {
  if (gate.rows != up.rows || gate.columns != up.columns) {
    return invalid_argument("the gate is " + shape_of(gate) + " but the up projection is " +
                            shape_of(up));
  }
  TAKT_ASSIGN_OR_RETURN(const int outputs, stacked_rows({&gate, 1}));
  return pack_panels({&gate, 1}, {&up, 1}, outputs, true);
}

Result<Matrix> Weights::pack_panels(std::span<const Tensor> lows, std::span<const Tensor> highs,
                                    int outputs, bool gated) {
  const int inputs = lows[0].columns;
  const ptrdiff_t lanes = lanes_;
  const int count = panels(outputs, gated);
  TAKT_ASSIGN_OR_RETURN(Pair* const data,
                        arena_.allocate<Pair>(count * lanes * inputs, Arena::Pages::kHuge,
                                              "the model's next weight matrix"));
  pool_.for_each(count, [&](int panel) {
    const int64_t first_low = panel * (gated ? lanes : 2 * lanes);
    const int64_t first_high = gated ? first_low : first_low + lanes;
    std::array<Bf16, kRunInputs> low;
    std::array<Bf16, kRunInputs> high;
    for (int input = 0; input < inputs; input += kRunInputs) {
      const auto run = static_cast<size_t>(std::min(kRunInputs, inputs - input));
      for (ptrdiff_t lane = 0; lane < lanes; ++lane) {
        read_row(lows, first_low + lane, input, {low.data(), run});
        read_row(highs, first_high + lane, input, {high.data(), run});
        Pair* out = data + (((ptrdiff_t{panel} * inputs) + input) * lanes) + lane;
        for (size_t i = 0; i < run; ++i) out[i * lanes] = make_pair(low[i], high[i]);
      }
    }
  });
  return Matrix{.data = data, .outputs = outputs, .inputs = inputs};
}

Result<Vector> Weights::pack_vector(const Tensor& values) {
  if (values.rows != 1 || values.columns < 1) {
    return invalid_argument("a vector cannot be " + shape_of(values));
  }
  TAKT_ASSIGN_OR_RETURN(float* const data,
                        arena_.allocate<float>(values.columns, Arena::Pages::kHuge,
                                               "the model's next weight vector"));
  const std::span<float> elements(data, static_cast<size_t>(values.columns));
  values.read(0, elements);
  // Every back end computes with bf16 weights, whatever the checkpoint's type.
  for (float& element : elements) element = to_float(to_bf16(element));
  return Vector{.data = data, .size = values.columns};
}

void Weights::unpack_row(const Matrix& matrix, int output, float* out) const {
  const ptrdiff_t panel = output / (2 * lanes_);
  const bool high = output % (2 * lanes_) >= lanes_;
  const Pair* pairs =
      static_cast<const Pair*>(matrix.data) + (panel * matrix.inputs * lanes_) + (output % lanes_);
  for (ptrdiff_t input = 0; input < matrix.inputs; ++input) {
    const Pair pair = pairs[input * lanes_];
    out[input] = high ? high_of(pair) : low_of(pair);
  }
}

}  // namespace takt::cpu
