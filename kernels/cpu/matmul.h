#pragma once

#include "kernels/cpu/layout.h"

namespace takt::cpu {

// How weights are stored and multiplied. The inputs are taken a unit at a time, and a panel is a
// run of units for two vectors of outputs, its sides.
enum class Arithmetic : uint8_t {
  // A unit is one input: a vector of pairs, with side 0 in the low halves. Float32 multiply-adds.
  kFloat,
  // A unit is two inputs: a vector of pairs for each side. Activations are rounded to bf16.
  kBf16Dot,
  // The same for the matrix instructions, whose unit is 16 of those.
  kBf16Amx,
  // A unit is a block of 32 inputs: a vector of pairs with the two sides' scales, and then for each
  // four inputs and each side a vector with their bytes, plus 128, in the order 0, 2, 1, 3.
  // Activations are quantized by blocks too, and the sum over a block is an exact integer.
  kInt8,
  // The same sums by an instruction for bytes, which takes them in the order 0, 1, 2, 3.
  kInt8Dot,
};

constexpr bool is_int8(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kInt8 || arithmetic == Arithmetic::kInt8Dot;
}

inline constexpr int kBlockInputs = 32;

struct Unit {
  int inputs;
  int vectors;  // of a panel
  int words;    // of a row of activations, once narrowed
};

constexpr Unit unit_of(Arithmetic arithmetic) {
  // A block of activations ends with its scale, and with what undoes the weights' 128.
  constexpr Unit kUnits[] = {
      {1, 1, 1}, {2, 2, 1}, {32, 32, 16}, {kBlockInputs, 17, 16 + 2}, {kBlockInputs, 17, 8 + 2}};
  return kUnits[static_cast<int>(arithmetic)];
}

constexpr int units_in(int inputs, Arithmetic arithmetic) {
  return divide_up(inputs, unit_of(arithmetic).inputs);
}

// out = in * weights^T, where each output is one chain of operations over the units in order. So
// its bits do not depend on the rows and panels that are computed along with it.
//
// For the current target's lanes, lane j of panel p has
//   plain: outputs 2 * lanes * p + j and 2 * lanes * p + lanes + j as its sides
//   gated: the gate's and the up projection's output lanes * p + j, and out = SiLU(gate) * up
struct Matmul {
  Arithmetic arithmetic;
  Activations in;       // [rows][units][words]: by narrow_row(), unless kFloat
  const Pair* weights;  // [panels][units][vectors][lanes]
  Activations out;      // [rows][whole panels]
  int rows;
  int units;
  int panels;
  bool gated;
  // These decide only how the work is cut up and its weights are fetched.
  int threads;
  bool one_stream;    // see Target
  bool across_pages;  // see prefetch_across_pages()
};

// The product is made of independent pieces, each some rows by some panels. Neighbouring pieces are
// cheapest to compute one after the other.
int matmul_pieces(const Matmul& product);
void matmul(const Matmul& product, int piece_begin, int piece_end);

}  // namespace takt::cpu
