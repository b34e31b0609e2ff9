#pragma once

#include <span>

#include "kernels/cpu/matmul.h"
#include "takt/backend/cpu/arena.h"
#include "takt/backend/cpu/thread_pool.h"
#include "takt/model/ops.h"

namespace takt::cpu {

// Packs weights into the panels that kernels/cpu/matmul.h describes, for vectors of `lanes` floats.
class Weights {
 public:
  Weights(Arithmetic arithmetic, int lanes, Arena& arena, ThreadPool& pool)
      : arithmetic_(arithmetic), lanes_(lanes), arena_(arena), pool_(pool) {}

  Result<Matrix> pack(std::span<const Tensor> parts);
  Result<Matrix> pack_gated(const Tensor& gate, const Tensor& up);
  Result<Vector> pack_vector(const Tensor& values);

  int widest_input() const { return widest_input_; }
  int panels(int outputs, bool gated) const;
  // The weights of one output of a pack() result: a row of the embedding table.
  void unpack_row(const Matrix& matrix, int output, float* out) const;

 private:
  Result<Matrix> pack_panels(std::span<const Tensor> lows, std::span<const Tensor> highs,
                             int outputs, bool gated);

  ptrdiff_t panel_pairs(int inputs) const;

  Arithmetic arithmetic_;
  int lanes_;
  int widest_input_ = 1;
  Arena& arena_;
  ThreadPool& pool_;
};

}  // namespace takt::cpu
