#include "tests/ops/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>

namespace takt::reference {
namespace {

// Tensor cores truncate where float32 rounds, which doubles the error of each addition.
constexpr double kAddError = 2 * kFloatError;

// A few units in the last place for exp, a reciprocal, a square root, a sine or a cosine.
constexpr double kFunctionError = 8 * kFloatError;

float bf16(double value) { return to_float(to_bf16(static_cast<float>(value))); }

Bounded rounded(Bounded x, double rounding) {
  return {x.value, x.error + (rounding * (std::abs(x.value) + x.error))};
}

// Each of n terms passes through at most n roundings.
Bounded dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  double size = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double term = static_cast<double>(a[i]) * b[i];
    sum += term;
    size += std::abs(term);
  }
  return {sum, static_cast<double>(a.size()) * kAddError * size};
}

// Its slope never exceeds 1.1. exp(x) is taken as exp2(x log2(e)), so its error grows with x.
Bounded silu(Bounded x) {
  const double value = x.value / (1 + std::exp(-x.value));
  const double own_error = (2 + std::abs(x.value)) * kFunctionError * std::abs(value);
  return {value, (1.1 * x.error) + own_error};
}

}  // namespace

std::string mismatches(const Table& actual, const Expected& expected) {
  TAKT_CHECK(actual.rows > 0 && actual.rows <= expected.rows && actual.width >= expected.width);
  constexpr int kShown = 5;
  std::ostringstream report;
  report.precision(9);
  int count = 0;
  for (int32_t row = 0; row < actual.rows; ++row) {
    for (int32_t column = 0; column < expected.width; ++column) {
      const float found = actual.row(row)[column];
      const Bounded wanted = expected.row(row)[column];
      if (std::abs(found - wanted.value) <= wanted.error || ++count > kShown) continue;
      report << "[" << row << ", " << column << "] is " << found << ", not " << wanted.value
             << " +- " << wanted.error << "; ";
    }
  }
  if (count > 0) report << count << " of " << actual.rows << " x " << expected.width << " wrong";
  return report.str();
}

Expected exactly(const Table& values) {
  Expected out(values.rows, values.width);
  std::ranges::transform(values.values, out.values.begin(), [](float x) { return Bounded{x, 0}; });
  return out;
}

Table round_to_bf16(Table values) {
  for (float& value : values.values) value = bf16(value);
  return values;
}

// One float32 addition has one right answer.
Table add(const Table& residual, const Table& delta) {
  Table sum = residual;
  for (size_t i = 0; i < sum.values.size(); ++i) sum.values[i] += delta.values[i];
  return sum;
}

Expected norm(const Table& in, std::span<const float> gains, double epsilon, double rounding) {
  // The square root halves the relative error of the sum of squares.
  const double relative = (in.width * kFloatError / 2) + (2 * kFunctionError);
  Expected out(in.rows, in.width);
  for (int32_t row = 0; row < in.rows; ++row) {
    const double rms = std::sqrt((dot(in.row(row), in.row(row)).value / in.width) + epsilon);
    for (int32_t i = 0; i < in.width; ++i) {
      const double value = in.row(row)[i] / rms * gains[i];
      out.row(row)[i] = rounded({value, relative * std::abs(value)}, rounding);
    }
  }
  return out;
}

Expected linear(const Table& in, const Table& weights, double rounding,
                std::span<const float> bias) {
  Expected out(in.rows, weights.rows);
  for (int32_t row = 0; row < in.rows; ++row) {
    for (int32_t i = 0; i < weights.rows; ++i) {
      Bounded sum = dot(in.row(row), weights.row(i));
      if (!bias.empty()) {
        // One more term, which may be added first or last.
        const double own_error = in.width * kAddError * std::abs(bias[i]);
        sum = rounded({sum.value + bias[i], sum.error + own_error}, kAddError);
      }
      out.row(row)[i] = rounded(sum, rounding);
    }
  }
  return out;
}

// A back end may hold the two products in working precision before it combines them.
Expected gated_linear(const Table& in, const Table& gate, const Table& up, double rounding) {
  Expected out = linear(in, gate, rounding);
  const Expected ups = linear(in, up, rounding);
  for (size_t i = 0; i < out.values.size(); ++i) {
    const Bounded a = silu(out.values[i]);
    const Bounded b = ups.values[i];
    const double error = (a.error * (std::abs(b.value) + b.error)) + (b.error * std::abs(a.value));
    out.values[i] = rounded({a.value * b.value, error}, rounding);
  }
  return out;
}

void rotate(const OpsConfig& config, std::span<const float> heads, int32_t position,
            double rounding, std::vector<Bounded>& out) {
  const size_t half = config.head_size / 2;
  const size_t first = out.size();
  out.resize(first + heads.size());
  for (size_t pair = 0; pair < half; ++pair) {
    const double angle = static_cast<float>(position) * config.rope_frequencies[pair];
    const double cosine = std::cos(angle) * config.rope_scale;
    const double sine = std::sin(angle) * config.rope_scale;
    for (size_t i = pair; i < heads.size(); i += config.head_size) {
      const double x = heads[i];
      const double y = heads[i + half];
      const double error = (std::abs(x) + std::abs(y)) * config.rope_scale * kFunctionError;
      out[first + i] = rounded({(x * cosine) - (y * sine), error}, rounding);
      out[first + i + half] = rounded({(y * cosine) + (x * sine), error}, rounding);
    }
  }
}

void norm_and_rotate(const OpsConfig& config, std::span<const float> heads,
                     std::span<const float> gains, int32_t position, double rounding,
                     std::vector<Bounded>& out) {
  if (gains.empty()) {
    rotate(config, heads, position, rounding, out);
    return;
  }
  Table in(static_cast<int32_t>(heads.size()) / config.head_size, config.head_size);
  std::ranges::copy(heads, in.values.begin());
  // One rounding is the device's, and the other is ours, just below.
  const Expected normed = norm(in, gains, config.norm_epsilon, 2 * kFloatError);
  std::ranges::transform(normed.values, in.values.begin(),
                         [](Bounded x) { return static_cast<float>(x.value); });
  const size_t first = out.size();
  rotate(config, in.values, position, 0, out);
  for (size_t i = 0; i < heads.size(); ++i) {
    const size_t partner = i - (i % in.width) + ((i + (in.width / 2)) % in.width);
    Bounded& x = out[first + i];
    x.error += (normed.values[i].error + normed.values[partner].error) * config.rope_scale;
    x = rounded(x, rounding);
  }
}

void Context::store(std::span<const float> qkv) {
  const size_t width = offset(1, 0);
  const size_t first = keys_.size();
  norm_and_rotate(config_, qkv.last(2 * width).first(width), key_gains_,
                  static_cast<int32_t>(first / width), 0, keys_);
  // A key's bf16 value is known exactly, unless its error straddles a rounding boundary.
  for (Bounded& key : std::span(keys_).subspan(first)) {
    const double low = bf16(key.value - key.error);
    const double high = bf16(key.value + key.error);
    key = {(low + high) / 2, (high - low) / 2};
  }
  for (const float value : qkv.last(width)) values_.push_back(bf16(value));
}

std::vector<float> Context::key(int32_t position, int32_t head) const {
  std::vector<float> out;
  for (const Bounded& x : std::span(keys_).subspan(offset(position, head), config_.head_size)) {
    out.push_back(static_cast<float>(x.value));
  }
  return out;
}

// A relative error r in one weight moves the output by at most r * weight * (|value| + |output|):
// once through the weighted sum, and once through the total it is divided by.
void Context::attend(std::span<const float> qkv, int32_t position, double rounding,
                     std::vector<Bounded>& out) const {
  const size_t size = config_.head_size;
  // Weights may be rounded to working precision before they multiply the values.
  const double shared_error = rounding + ((position + 1) * kAddError) + kFunctionError;
  for (int32_t head = 0; head < config_.heads; ++head) {
    const std::vector<Bounded> weights = softmax(qkv.subspan(head * size, size), position, head);
    std::vector<Bounded> sums(size);
    double total_error = 0;
    for (int32_t seen = 0; seen <= position; ++seen) {
      const double error = weights[seen].error + (weights[seen].value * shared_error);
      const float* value = &values_[offset(seen, head)];
      for (size_t i = 0; i < size; ++i) {
        sums[i].value += weights[seen].value * value[i];
        sums[i].error += error * std::abs(value[i]);
      }
      total_error += error;
    }
    for (const Bounded& sum : sums) {
      out.push_back(
          rounded({sum.value, sum.error + (total_error * std::abs(sum.value))}, rounding));
    }
  }
}

size_t Context::offset(int32_t position, int32_t head) const {
  const int32_t kv_head = head / (config_.heads / config_.kv_heads);
  return ((static_cast<size_t>(position) * config_.kv_heads) + kv_head) * config_.head_size;
}

std::vector<Bounded> Context::softmax(std::span<const float> query, int32_t position,
                                      int32_t head) const {
  const double scale = 1 / std::sqrt(config_.head_size);
  const double sum_error = config_.head_size * kAddError;
  std::vector<Bounded> scores(position + 1);
  double largest = -std::numeric_limits<double>::infinity();
  for (int32_t seen = 0; seen <= position; ++seen) {
    const Bounded* stored = &keys_[offset(seen, head)];
    Bounded score;
    for (size_t i = 0; i < query.size(); ++i) {
      score.value += query[i] * stored[i].value;
      score.error +=
          std::abs(query[i]) * (stored[i].error + (sum_error * std::abs(stored[i].value)));
    }
    scores[seen] = {score.value * scale, score.error * scale};
    largest = std::max(largest, scores[seen].value);
  }
  double total = 0;
  for (const Bounded& score : scores) total += std::exp(score.value - largest);
  for (Bounded& score : scores) {
    const double weight = std::exp(score.value - largest) / total;
    const double exp_error = (1 + std::abs(score.value) + std::abs(largest)) * kFunctionError;
    score = {weight, weight * std::expm1(score.error + exp_error)};
  }
  return scores;
}

}  // namespace takt::reference
