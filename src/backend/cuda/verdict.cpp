#include "src/backend/cuda/verdict.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace takt::cuda {
namespace {

using Kind = Verdict::Kind;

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
  // Between them these use the small tiles and the large.
  const std::vector<int32_t> counts =
      is_emulated ? std::vector{1, 70} : std::vector{1, 48, 120, 2048};
  Judge judge;
  for (const ProbeMatrix& matrix : probe_matrices(shapes)) {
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
                    options.fp8 && !is_head);
    }
  }
  return judge.verdict();
}

Verdict judge_attention(const CudaOptions& options, const ProbeShapes& shapes, bool is_emulated) {
  using Cases = std::vector<AttentionCase>;
  const Cases cases =
      is_emulated ? Cases{{1, 260, 270}} : Cases{{1, 2048, 2048}, {3, 300, 1500}, {16, 1, 1000}};
  CudaOptions portable = options;
  portable.portable_attention = true;
  const auto reference = probe_attention(portable, shapes, cases);
  if (!reference.ok()) return {Kind::kUnchecked, reference.status().message()};
  const auto ours = probe_attention(options, shapes, cases);
  if (!ours.ok()) return failure_of_ours(ours.status());
  Judge judge;
  for (size_t i = 0; i < cases.size(); ++i) {
    const std::string load = std::to_string(cases[i].sequences) + " x " +
                             std::to_string(cases[i].tokens) + " tokens over " +
                             std::to_string(cases[i].context);
    judge.compare("attention", load, 1, (*ours)[i], (*reference)[i], false);
  }
  return judge.verdict();
}

}  // namespace takt::cuda
