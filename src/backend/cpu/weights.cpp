#include "src/backend/cpu/weights.h"

#include <algorithm>
#include <array>
#include <string>

#include "kernels/cpu/narrow.h"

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

// Up to kRunInputs values from `column` on. Past the last row or column they are zeros.
template <typename Value>
std::array<Value, kRunInputs> read_run(std::span<const Tensor> parts, int64_t row, int column) {
  std::array<Value, kRunInputs> run{};
  for (const Tensor& part : parts) {
    if (row < part.rows) {
      const auto count = std::min<size_t>(kRunInputs, part.columns - column);
      part.read((row * part.columns) + column, std::span(run).first(count));
      break;
    }
    row -= part.rows;
  }
  return run;
}

// One lane of a panel, over a run of units. `out` points at that lane of the run's first vector.
struct Lane {
  std::array<std::span<const Tensor>, 2> parts;  // by side
  std::array<int64_t, 2> rows;
  int column;
  int units;
  Pair* out;
  ptrdiff_t lanes;

  template <typename Value>
  std::array<Value, kRunInputs> read(int side) const {
    return read_run<Value>(parts[side], rows[side], column);
  }
};

void pack_bf16(const Lane& lane, Arithmetic arithmetic) {
  const auto first = lane.read<Bf16>(0);
  const auto second = lane.read<Bf16>(1);
  const int steps = lane.units * unit_of(arithmetic).words;
  for (ptrdiff_t i = 0; i < steps; ++i) {
    if (arithmetic == Arithmetic::kFloat) {
      lane.out[i * lane.lanes] = make_pair(first[i], second[i]);
    } else {
      lane.out[2 * i * lane.lanes] = make_pair(first[2 * i], first[(2 * i) + 1]);
      lane.out[((2 * i) + 1) * lane.lanes] = make_pair(second[2 * i], second[(2 * i) + 1]);
    }
  }
}

// Where in its word an input's byte goes.
int byte_shift(int input, Arithmetic arithmetic) {
  constexpr std::array kInWordOrder = {0, 16, 8, 24};
  return arithmetic == Arithmetic::kInt8 ? kInWordOrder[input % 4] : 8 * (input % 4);
}

void pack_int8(const Lane& lane, Arithmetic arithmetic) {
  std::array<std::array<int8_t, kRunInputs>, 2> steps;
  std::array<std::array<Bf16, kRunInputs / kBlockInputs>, 2> scales;
  for (const int side : {0, 1}) {
    quantize_weights(lane.read<float>(side).data(), lane.units, steps[side].data(),
                     scales[side].data());
  }
  Pair* out = lane.out;
  for (int unit = 0; unit < lane.units; ++unit) {
    *out = make_pair(scales[0][unit], scales[1][unit]);
    out += lane.lanes;
    for (int input = unit * kBlockInputs; input < (unit + 1) * kBlockInputs; input += 4) {
      for (const auto& side : steps) {
        *out = 0;
        for (int i = 0; i < 4; ++i)
          *out |= Pair(side[input + i] + 128) << byte_shift(i, arithmetic);
        out += lane.lanes;
      }
    }
  }
}

float half_of(Pair pair, int half) { return half == 0 ? low_of(pair) : high_of(pair); }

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
                        arena_.allocate<Pair>(count * panel_pairs(inputs), Arena::Pages::kHuge,
                                              "the model's next weight matrix"));
  const auto pack_lane = is_int8(arithmetic_) ? pack_int8 : pack_bf16;
  pool_.for_each(count, [&](int panel) {
    const int64_t first_low = panel * (gated ? lanes : 2 * lanes);
    const int64_t first_high = gated ? first_low : first_low + lanes;
    for (int input = 0; input < inputs; input += kRunInputs) {
      Pair* run = data + (panel * panel_pairs(inputs)) + panel_pairs(input);
      for (ptrdiff_t lane = 0; lane < lanes; ++lane) {
        pack_lane({.parts = {lows, highs},
                   .rows = {first_low + lane, first_high + lane},
                   .column = input,
                   .units = units_in(std::min(kRunInputs, inputs - input), arithmetic_),
                   .out = run + lane,
                   .lanes = lanes},
                  arithmetic_);
      }
    }
  });
  widest_input_ = std::max(widest_input_, inputs);
  return Matrix{.data = data, .outputs = outputs, .inputs = inputs};
}

ptrdiff_t Weights::panel_pairs(int inputs) const {
  return ptrdiff_t{units_in(inputs, arithmetic_)} * unit_of(arithmetic_).vectors * lanes_;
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
  const ptrdiff_t lanes = lanes_;
  const int side = output / lanes_ % 2;
  const Pair* lane = static_cast<const Pair*>(matrix.data) +
                     (output / (2 * lanes) * panel_pairs(matrix.inputs)) + (output % lanes);
  for (int input = 0; input < matrix.inputs; ++input) {
    if (arithmetic_ == Arithmetic::kFloat) {
      out[input] = half_of(lane[input * lanes], side);
    } else if (!is_int8(arithmetic_)) {
      out[input] = half_of(lane[((input & ~1) + side) * lanes], input % 2);
    } else {
      const Pair* unit = lane + panel_pairs(input & -kBlockInputs);
      const Pair word = unit[(1 + (input % kBlockInputs / 4 * 2) + side) * lanes];
      const auto steps = static_cast<int>((word >> byte_shift(input, arithmetic_)) & 0xff) - 128;
      out[input] = half_of(*unit, side) * static_cast<float>(steps);
    }
  }
}

}  // namespace takt::cpu
