#include "cublas/reference_gemm.h"

#include <array>
#include <numeric>
#include <vector>

#include "isa/float_formats.h"

namespace takt::emulator {
namespace {

// Rows are padded with zeros to a multiple of this, and summed in as many chains, to vectorise.
constexpr int64_t kChains = 32;

TAKT_MULTIVERSION float dot(const float* a, const float* b, int64_t padded_count) {
  std::array<float, kChains> sums{};
  for (int64_t i = 0; i < padded_count; i += kChains) {
    for (int64_t chain = 0; chain < kChains; ++chain) sums[chain] += a[i + chain] * b[i + chain];
  }
  return std::reduce(sums.begin(), sums.end());
}

void widen(const std::byte* matrix, int64_t start, int64_t stride, int64_t count, float* out) {
  const auto* values = reinterpret_cast<const uint16_t*>(matrix);
  for (int64_t i = 0; i < count; ++i) out[i] = from_bf16(values[start + (i * stride)]);
}

}  // namespace

void ReferenceGemm::run(const std::byte* a, const std::byte* b, std::byte* c) const {
  const int64_t padded = (k + kChains - 1) / kChains * kChains;
  std::vector<float> columns(n * padded);
  for (int64_t j = 0; j < n; ++j) {
    widen(b, transposes_b ? j : j * b_pitch, transposes_b ? b_pitch : 1, k,
          columns.data() + (j * padded));
  }
  std::vector<float> row(padded);
  for (int64_t i = 0; i < m; ++i) {
    widen(a, transposes_a ? i * a_pitch : i, transposes_a ? 1 : a_pitch, k, row.data());
    for (int64_t j = 0; j < n; ++j) {
      const float product = alpha * dot(row.data(), columns.data() + (j * padded), padded);
      if (c_is_f32) {
        float& out = reinterpret_cast<float*>(c)[i + (j * c_pitch)];
        out = beta == 0 ? product : product + (beta * out);
      } else {
        uint16_t& out = reinterpret_cast<uint16_t*>(c)[i + (j * c_pitch)];
        out = static_cast<uint16_t>(
            nearest_bf16(beta == 0 ? product : product + (beta * from_bf16(out))));
      }
    }
  }
}

}  // namespace takt::emulator
