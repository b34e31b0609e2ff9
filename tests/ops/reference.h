#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "takt/model/ops.h"

// The ops in double precision, written for plainness. Each result comes with the largest error that
// correct arithmetic of the stated precision can have, whatever order it adds in.
namespace takt::reference {

// The largest relative error of one rounding.
inline constexpr double kFloatError = 0x1p-24;
inline constexpr double kBf16Error = 0x1p-8;

template <typename T>
struct Grid {
  Grid(int32_t row_count, int32_t row_width, T value = {})
      : rows(row_count), width(row_width), values(static_cast<size_t>(rows) * width, value) {}

  std::span<T> row(int32_t index) { return {values.data() + start(index), start(1)}; }
  std::span<const T> row(int32_t index) const { return {values.data() + start(index), start(1)}; }
  size_t start(int32_t index) const { return static_cast<size_t>(index) * width; }

  int32_t rows;
  int32_t width;
  std::vector<T> values;
};

struct Bounded {
  double value = 0;
  double error = 0;
};

using Table = Grid<float>;
using Expected = Grid<Bounded>;

// Empty if each value is within the error of its counterpart. `expected` may have more rows, and
// `actual` more columns.
std::string mismatches(const Table& actual, const Expected& expected);

Expected exactly(const Table& values);
Table round_to_bf16(Table values);

// `rounding` is the relative error of the output's precision, or of the working precision.
Table add(const Table& residual, const Table& delta);
Expected norm(const Table& in, std::span<const float> gains, double epsilon, double rounding);
Expected linear(const Table& in, const Table& weights, double rounding,
                std::span<const float> bias = {});
Expected gated_linear(const Table& in, const Table& gate, const Table& up, double rounding);

// Turns each head in `heads`, and appends the result. A negative position turns them back.
void rotate(const OpsConfig& config, std::span<const float> heads, int32_t position,
            double rounding, std::vector<Bounded>& out);

// The same, after an RMSNorm of each head in float32, unless `gains` is empty.
void norm_and_rotate(const OpsConfig& config, std::span<const float> heads,
                     std::span<const float> gains, int32_t position, double rounding,
                     std::vector<Bounded>& out);

// One layer of one sequence's KV cache.
class Context {
 public:
  explicit Context(OpsConfig config, std::vector<float> key_gains = {})
      : config_(std::move(config)), key_gains_(std::move(key_gains)) {}

  // Takes the next position's row of queries, keys and values.
  void store(std::span<const float> qkv);
  std::vector<float> key(int32_t position, int32_t head) const;
  // Appends the output for the rotated queries at the start of `qkv`.
  void attend(std::span<const float> qkv, int32_t position, double rounding,
              std::vector<Bounded>& out) const;

 private:
  size_t offset(int32_t position, int32_t head) const;
  std::vector<Bounded> softmax(std::span<const float> query, int32_t position, int32_t head) const;

  OpsConfig config_;
  std::vector<float> key_gains_;
  std::vector<Bounded> keys_;  // [position, KV head, head size]
  std::vector<float> values_;
};

}  // namespace takt::reference
