#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <vector>

#include "tests/ops/device.h"
#include "tests/ops/reference.h"

namespace takt {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Small shapes, for a test to change what it is about.
OpsConfig small_config(int32_t head_size = 64);

// Its data is not aligned, as in a checkpoint whose header has an odd length.
Tensor to_tensor(const reference::Table& values, DataType type = DataType::kBf16);

// One Ops, and a seeded source of inputs for it. A failing call throws.
class Rig {
 public:
  Rig(const Device& device, const OpsConfig& config);

  Ops& ops() { return *ops_; }
  const OpsConfig& config() const { return config_; }
  double rounding(Precision precision = Precision::kWorking) const;

  uint64_t random_bits() { return mix_bits(++counter_ * kGoldenGamma); }
  int32_t random_below(int32_t limit) { return static_cast<int32_t>(random_bits() % limit); }
  std::vector<TokenId> random_tokens(int32_t count);
  // Bell-shaped, and exact in the given precision.
  reference::Table random(int32_t rows, int32_t width, float deviation = 1,
                          Precision precision = Precision::kWorking);
  reference::Table random_weights(int32_t outputs, int32_t inputs);
  reference::Table in_working_precision(const reference::Table& values) const;

  Buffer allocate(Rows rows, int32_t width, Precision precision = Precision::kWorking);
  Matrix pack(const reference::Table& weights);
  // Ends the set-up. By default the cache is just large enough for plain_step().
  void start(int32_t blocks = 0);

  // Writes the first `rows` rows, or all of `values`, and NaN in the rest of the buffer.
  void write(const Buffer& buffer, const reference::Table& values, int32_t rows = -1);
  void write_nan(const Buffer& buffer);
  // Stores NaN in every slot of these blocks, in every layer. A real GPU's fresh memory is mostly
  // zeros, which would hide a read of an unwritten slot. Overwrites `qkv`.
  void poison_cache(const Buffer& qkv, BlockId first, int32_t count);
  reference::Table read(const Buffer& buffer, int32_t rows);

  // One sequence's first tokens, with samples after the last few.
  Step plain_step(int32_t tokens, int32_t samples = 0);
  StepResult run(const Step& step, const std::function<void()>& pass);

 private:
  OpsConfig config_;
  bool rounds_to_bf16_;
  std::unique_ptr<Ops> ops_;
  uint64_t counter_ = 0;
};

}  // namespace takt
