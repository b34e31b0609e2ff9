#pragma once

#include "kernels/cpu/matmul.h"

// Float32 values to the narrower numbers that a product multiplies.
namespace takt::cpu {

// Floats from one narrowed row to the next.
constexpr int narrow_stride(int inputs, Arithmetic arithmetic) {
  return row_stride(units_in(round_up(inputs, kBlockInputs), arithmetic) *
                    unit_of(arithmetic).words);
}

// Makes a row of Matmul::in from `inputs` values and their padding, for any arithmetic but kFloat.
// A value that is not finite makes every output of the row so.
void narrow_row(Arithmetic arithmetic, const float* values, int inputs, float* out);

// values[i] is about scales[i / 32] * out[i]. Of a few scales, each block gets the one that leaves
// the least squared error.
void quantize_weights(const float* values, int blocks, int8_t* out, Bf16* scales);

}  // namespace takt::cpu
