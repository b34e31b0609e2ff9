#include <algorithm>
#include <cstdlib>
#include <vector>

#include "takt/core/quote.h"
#include "takt/core/sampling.h"
#include "takt/model/checkpoint.h"

namespace takt {
namespace {

// Every matrix is a window on one repeating run of random values, so that billions of weights cost
// one fill the size of the largest. A prime period keeps that many rows distinct at any width.
constexpr int64_t kPeriod = 1048573;

// Uniform in +-0.0346, whose deviation is the 0.02 that Llama is initialised with.
Bf16 random_weight(int64_t index) {
  const uint64_t bits = mix_bits(static_cast<uint64_t>(index + 1) * kGoldenGamma);
  return to_bf16(((static_cast<float>(bits >> 40) * 0x1p-23F) - 1) * 0.0346F);
}

int64_t window_begin(const std::string& name) {
  uint64_t hash = 0;
  for (const char c : name) hash = mix_bits(hash + kGoldenGamma + static_cast<unsigned char>(c));
  return static_cast<int64_t>(hash % kPeriod);
}

Tensor view(const std::shared_ptr<void>& owner, const Bf16* first, int32_t rows, int32_t columns) {
  return {.type = DataType::kBf16,
          .rows = rows,
          .columns = columns,
          .data = {owner, reinterpret_cast<const std::byte*>(first)}};
}

class DummyCheckpoint : public Checkpoint {
 public:
  bool stores(const std::string& /*name*/) const override { return false; }

  Result<Tensor> matrix(const std::string& name, int32_t rows, int32_t columns) override {
    if (!grow(kPeriod + (int64_t{rows} * columns))) {
      return resource_exhausted("not enough memory for tensor " + quote(name));
    }
    return view(run_, run_.get() + window_begin(name), rows, columns);
  }

  // Biases start at zero, and the norms' gains at one.
  Result<Tensor> vector(const std::string& name, int32_t size) override {
    const auto values =
        std::make_shared<std::vector<Bf16>>(size, to_bf16(name.ends_with(".bias") ? 0 : 1));
    return view(values, values->data(), 1, size);
  }

  Status check_all_used() const override { return {}; }

 private:
  bool grow(int64_t size) {
    if (size <= size_) return true;
    auto* run = static_cast<Bf16*>(std::malloc(size * sizeof(Bf16)));
    if (run == nullptr) return false;
    run_.reset(run, [](Bf16* old) { std::free(old); });
    size_ = size;
    for (int64_t i = 0; i < kPeriod; ++i) run[i] = random_weight(i);
    for (int64_t i = kPeriod; i < size; i += kPeriod) {
      std::copy_n(run, std::min(kPeriod, size - i), run + i);
    }
    return true;
  }

  std::shared_ptr<Bf16> run_;
  int64_t size_ = 0;
};

}  // namespace

std::unique_ptr<Checkpoint> dummy_checkpoint() { return std::make_unique<DummyCheckpoint>(); }

}  // namespace takt
