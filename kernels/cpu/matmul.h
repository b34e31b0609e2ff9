#pragma once

#include "kernels/cpu/layout.h"

namespace takt::cpu {

// out = in * weights^T, where each output is one chain of multiply-adds over the inputs in order.
// So its bits do not depend on the rows and panels that are computed along with it.
//
// The weights are panels of [inputs][lanes] pairs, for the current target's lanes.
//   plain: lane j of panel p pairs outputs 2 * lanes * p + j and 2 * lanes * p + lanes + j
//   gated: lane j of panel p pairs the gate's and the up projection's output lanes * p + j, and
//          out = SiLU(gate) * up
struct Matmul {
  Activations in;       // [rows][inputs]
  const Pair* weights;  // [panels][inputs][lanes]
  Activations out;      // [rows][whole panels]
  int rows;
  int inputs;
  int panels;
  bool gated;
};

// The product is made of independent pieces, each some rows by some panels. Neighbouring pieces are
// cheapest to compute one after the other.
int matmul_pieces(const Matmul& product);
void matmul(const Matmul& product, int piece_begin, int piece_end);

}  // namespace takt::cpu
