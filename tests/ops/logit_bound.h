#pragma once

// The logit bound. On teacher-forced text, our error against transformers in float32 is at most
// twice that of transformers in bf16, and the top token matches wherever the reference's margin
// exceeds twice that bound.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "tests/support/golden.h"
#include "tests/support/steps.h"

namespace takt {

inline constexpr int32_t kLogitBlockSize = 64;
inline constexpr int32_t kLogitChunk = 150;  // so that chunks end inside blocks

struct Errors {
  void add(double error) {
    largest = std::max(largest, error);
    squares += error * error;
    ++count;
  }
  double rms() const { return std::sqrt(squares / count); }

  double largest = 0;
  double squares = 0;
  int count = 0;
};

class Comparison {
 public:
  void add(std::span<const float> logits, const std::vector<GoldenLogit>& golden) {
    for (const GoldenLogit& entry : golden) {
      ours_.add(std::abs(logits[entry.token] - entry.logit));
      bf16_.add(entry.bf16_error);
    }
    const auto top = std::max_element(logits.data(), logits.data() + logits.size()) - logits.data();
    margins_.push_back(golden[0].logit - golden[1].logit);
    if (top != golden[0].token) missed_margins_.push_back(margins_.back());
  }

  void check(const std::string& name) const {
    const double bound = 2 * bf16_.largest;
    const auto is_decisive = [&](double margin) { return margin > 2 * bound; };
    const auto decisive = std::ranges::count_if(margins_, is_decisive);
    EXPECT_LE(ours_.largest, bound) << name;
    EXPECT_LE(ours_.rms(), 2 * bf16_.rms()) << name;  // also fails on NaN
    EXPECT_EQ(std::ranges::count_if(missed_margins_, is_decisive), 0) << name;
    EXPECT_GT(decisive, 0) << name;
    std::cout << name << ", " << margins_.size() << " positions: largest error " << ours_.largest
              << " (bf16 " << bf16_.largest << "), RMS " << ours_.rms() << " (bf16 " << bf16_.rms()
              << "); top token differs at " << missed_margins_.size() << ", and must not at "
              << decisive << "\n";
  }

 private:
  Errors ours_;
  Errors bf16_;
  std::vector<double> margins_;
  std::vector<double> missed_margins_;
};

// Prefills in chunks, and feeds the last `decodes` tokens one at a time.
template <typename Runner>
Comparison compare(Runner& runner, const Golden& golden, int32_t decodes) {
  const auto positions = static_cast<int32_t>(golden.tokens.size());
  Comparison comparison;
  for (int32_t position = 0; position < positions;) {
    const int32_t count = std::clamp(positions - decodes - position, 1, kLogitChunk);
    Step step = runner.step(std::span(golden.tokens).subspan(position, count), position);
    for (int32_t offset = 0; offset < count; ++offset) {
      if (golden.logits.contains(position + offset)) add_sample(step, offset);
    }
    const std::vector<float> logits = runner.logits(step);
    for (size_t i = 0; i < step.samples.size(); ++i) {
      const size_t width = logits.size() / step.samples.size();
      comparison.add(std::span(logits).subspan(i * width, width),
                     golden.logits.at(step.samples[i].position - 1));
    }
    position += count;
  }
  return comparison;
}

}  // namespace takt
