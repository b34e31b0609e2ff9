#include "tests/ops/reference_sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <sstream>

#include "tests/ops/reference.h"

namespace takt::reference {
namespace {

// The relative error allowed in a weight or a sum of weights. A logit below 32 is rounded by up to
// 2^-20 at each of four steps, and the tests' temperatures multiply that by up to 10.
constexpr double kSlack = 0x1p-14;

// In float32, so that equal logits stay equal just as they do on a device.
std::vector<float> adjusted_logits(const Draw& draw) {
  std::vector<float> logits = draw.logits;
  for (const LogitBias& bias : draw.biases) logits[bias.token] += bias.bias;
  std::map<TokenId, float> times_output;
  for (const TokenId token : draw.prompt) times_output[token] = 0;
  for (const TokenId token : draw.output) ++times_output[token];
  const Sampling& sampling = draw.sampling;
  for (const auto& [token, times] : times_output) {
    float& logit = logits[token];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    if (times > 0) logit -= (sampling.frequency_penalty * times) + sampling.presence_penalty;
  }
  return logits;
}

// The least weight that is kept. A `lean` above 1 errs towards keeping more.
double cut(std::vector<double> weights, const Sampling& sampling, double lean) {
  std::ranges::sort(weights, std::greater());
  double least = std::min(sampling.min_p / lean, 1.0);
  if (sampling.top_k > 0) least = std::max(least, weights[sampling.top_k - 1]);
  if (sampling.top_p == 1) return least;
  std::erase_if(weights, [&](double weight) { return weight < least; });
  double missing = sampling.top_p * lean * std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights) {
    missing -= weight;
    if (missing <= 0) return weight;
  }
  return least;
}

}  // namespace

std::vector<TokenId> possible_tokens(const Draw& draw) {
  if (!std::ranges::all_of(draw.logits, [](float x) { return std::isfinite(x); })) {
    return {kNoToken};
  }
  if (draw.forced != kNoToken) return {draw.forced};
  const std::vector<float> logits = adjusted_logits(draw);
  const auto largest = std::ranges::max_element(logits);
  if (draw.sampling.temperature == 0) return {static_cast<TokenId>(largest - logits.begin())};

  const auto position = static_cast<int32_t>(draw.prompt.size() + draw.output.size());
  const uint64_t key = sampling_key(draw.sampling.seed, position);
  std::vector<double> weights(logits.size());
  std::vector<double> scores(logits.size());
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    const double below = static_cast<double>(logits[token]) - *largest;
    weights[token] = std::exp(below / draw.sampling.temperature);
    scores[token] =
        weights[token] / -std::log1p(-static_cast<double>(sampling_uniform(key, token)));
  }
  const double surely_kept = cut(weights, draw.sampling, 1 - kSlack);
  const double maybe_kept = cut(weights, draw.sampling, 1 + kSlack);
  double to_beat = 0;
  for (size_t token = 0; token < logits.size(); ++token) {
    if (weights[token] >= surely_kept) to_beat = std::max(to_beat, scores[token] * (1 - kSlack));
  }
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    if (weights[token] >= maybe_kept && scores[token] >= to_beat) tokens.push_back(token);
  }
  return tokens;
}

std::string logprob_mismatches(const Draw& draw, const SampleResult& result) {
  if (draw.sampling.logprobs < 0 || result.token == kNoToken) return {};
  const std::vector<float>& logits = draw.logits;
  std::vector<TokenId> ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::sort(ranked, {}, [&](TokenId token) { return std::pair(-logits[token], token); });
  const double largest = logits[ranked.front()];
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);

  std::ostringstream report;
  const auto check = [&](TokenId token, TokenLogprob found) {
    const double wanted = logits.at(token) - largest - std::log(total);
    // The sum's relative error, one rounding a term, becomes an absolute error in its logarithm.
    const double sizes = 8 + std::abs(largest) + std::abs(wanted);
    const double error = (static_cast<double>(logits.size()) + (4 * sizes)) * kFloatError;
    if (found.token == token && std::abs(found.logprob - wanted) <= error) return;
    report << "token " << found.token << " with " << found.logprob << ", not " << token << " with "
           << wanted << " +- " << error << "; ";
  };
  check(result.token, {result.token, result.logprob});
  for (int rank = 0; rank < draw.sampling.logprobs; ++rank)
    check(ranked[rank], result.top.at(rank));
  return report.str();
}

}  // namespace takt::reference
