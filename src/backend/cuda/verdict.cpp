#include "src/backend/cuda/verdict.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace takt::cuda {
namespace {

using Kind = Verdict::Kind;
using Cases = std::vector<AttentionCase>;

constexpr std::array<std::string_view, 4> kKindNames = {
    "passed:", "unchecked:", "slower:", "wrong:"};

// Well clear of the noise in a short timing.
constexpr double kClearlySlower = 1.25;
// The head is multiplied only for samples, and its logits are large.
constexpr int32_t kMaxHeadRows = 64;

Verdict failure_of_ours(const Status& status) {
  const bool is_fault = status.code() == StatusCode::kInternal;
  return {is_fault ? Kind::kWrong : Kind::kUnchecked, status.message()};
}

Verdict judge_matrices(const std::vector<ProbeMatrix>& matrices, const CudaOptions& options,
                       const ProbeShapes& shapes, bool is_emulated) {
  // Between them these use the small tiles and the large.
  const std::vector<int32_t> counts =
      is_emulated ? std::vector{1, 70} : std::vector{1, 48, 120, 2048};
  Judge judge;
  for (const ProbeMatrix& matrix : matrices) {
    const bool is_head = matrix.kind == ProbeMatrix::Kind::kHead;
    std::vector<int32_t> tokens = counts;
    std::erase_if(tokens, [&](int32_t count) { return is_head && count > kMaxHeadRows; });
    const auto reference = probe_gemm({.gemm = GemmChoice::kCublas}, shapes, matrix, tokens);
    if (!reference.ok()) return {Kind::kUnchecked, reference.status().message()};
    const auto ours = probe_gemm(options, shapes, matrix, tokens);
    if (!ours.ok()) return failure_of_ours(ours.status());
    for (size_t i = 0; i < tokens.size(); ++i) {
      judge.compare("the " + matrix.name + " matrix", "M = " + std::to_string(tokens[i]),
                    is_head ? 1 : shapes.layers, (*ours)[i], (*reference)[i],
                    (options.fp8 && !is_head) || matrix.is_stored_in_fp8);
    }
  }
  return judge.verdict();
}

std::string describe(const AttentionCase& batch) {
  return std::to_string(batch.sequences) + " x " + std::to_string(batch.tokens) + " tokens over " +
         std::to_string(batch.context);
}

}  // namespace

std::string Verdict::to_text() const {
  std::string text = std::string(kKindNames.at(static_cast<size_t>(kind))) + reason;
  std::ranges::replace(text, '\n', ' ');
  return text + "\n";
}

Verdict Verdict::from_text(std::string_view text) {
  // Libraries may have printed lines before it.
  if (text.ends_with('\n')) text.remove_suffix(1);
  text.remove_prefix(text.rfind('\n') + 1);
  for (size_t i = 0; i < kKindNames.size(); ++i) {
    if (text.starts_with(kKindNames.at(i))) {
      return {static_cast<Kind>(i), std::string(text.substr(kKindNames.at(i).size()))};
    }
  }
  return {Kind::kWrong, "the check gave no verdict"};
}

void Judge::compare(const std::string& what, const std::string& load, double weight,
                    const Measurement& ours, const Measurement& reference, bool is_fp8) {
  if (wrong_.empty() && disagreement(ours, reference, is_fp8) > 1) {
    wrong_ = "its results differ for " + what + " with " + load;
  }
  if (!ours.seconds || !reference.seconds) return;
  auto found = std::ranges::find(loads_, load, &Load::name);
  if (found == loads_.end()) found = loads_.insert(found, {.name = load});
  found->ours += weight * *ours.seconds;
  found->reference += weight * *reference.seconds;
}

Verdict Judge::verdict() const {
  if (!wrong_.empty()) return {Kind::kWrong, wrong_};
  if (loads_.empty()) return {Kind::kPassed, "the results agree, and nothing was timed"};
  const auto ratio = [](const Load& load) { return load.ours / load.reference; };
  const Load& worst = *std::ranges::max_element(loads_, {}, ratio);
  const std::string share =
      std::to_string(std::lround(100 * ratio(worst))) + "% of the time with " + worst.name;
  if (ratio(worst) > kClearlySlower) return {Kind::kSlower, "it takes " + share};
  return {Kind::kPassed, "the results agree, and at worst it takes " + share};
}

Verdict judge_gemm(const CudaOptions& options, const ProbeShapes& shapes, bool is_emulated) {
  return judge_matrices(probe_matrices(shapes), options, shapes, is_emulated);
}

Verdict judge_stored_fp8(const CudaOptions& options, const ProbeShapes& shapes, bool is_emulated) {
  std::vector<ProbeMatrix> matrices = probe_matrices(shapes);
  std::erase_if(matrices,
                [](const ProbeMatrix& matrix) { return matrix.kind == ProbeMatrix::Kind::kHead; });
  for (ProbeMatrix& matrix : matrices) matrix.is_stored_in_fp8 = true;
  return judge_matrices(matrices, options, shapes, is_emulated);
}

Verdict judge_portable(const CudaOptions& options, const ProbeShapes& shapes, bool is_emulated) {
  // Decodes whose keys are split, and a chunk whose keys are not.
  const Cases cases = is_emulated ? Cases{{2, 1, 270}, {1, 20, 70}}
                                  : Cases{{1, 1, 5000}, {16, 1, 1000}, {2, 100, 300}};
  CudaOptions portable = options;
  portable.portable_attention = true;
  const auto found = probe_attention(portable, shapes, cases);
  if (!found.ok()) return failure_of_ours(found.status());
  for (size_t i = 0; i < cases.size(); ++i) {
    if ((*found)[i].host_disagreement > 1) {
      return {Kind::kWrong, "its results differ with " + describe(cases[i])};
    }
  }
  return {Kind::kPassed, "the results agree"};
}

Verdict judge_attention(const CudaOptions& options, const ProbeShapes& shapes, bool is_emulated) {
  Cases cases = is_emulated ? Cases{{1, 260, 270}} : Cases{{1, 2048, 2048}, {3, 300, 1500}};
  // Otherwise a decode is the portable kernel's on both sides.
  if (options.deterministic) cases.push_back({is_emulated ? 2 : 16, 1, is_emulated ? 70 : 1000});
  CudaOptions portable = options;
  portable.portable_attention = true;
  const auto reference = probe_attention(portable, shapes, cases);
  if (!reference.ok()) return {Kind::kUnchecked, reference.status().message()};
  const auto ours = probe_attention(options, shapes, cases);
  if (!ours.ok()) return failure_of_ours(ours.status());
  Judge judge;
  for (size_t i = 0; i < cases.size(); ++i) {
    judge.compare("attention", describe(cases[i]), 1, (*ours)[i], (*reference)[i], false);
  }
  return judge.verdict();
}

}  // namespace takt::cuda
