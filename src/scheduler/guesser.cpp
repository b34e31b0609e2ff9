#include "takt/scheduler/guesser.h"

#include <algorithm>
#include <iterator>

#include "takt/core/check.h"
#include "takt/scheduler/config.h"

namespace takt {
namespace {

constexpr int32_t kShortestMatch = 2;
constexpr int32_t kLongMatch = 8;
constexpr int32_t kWindow = 32768;  // tokens that a search goes back
constexpr double kMemory = 12;      // tokens that a hit rate mostly rests on

size_t class_of(int32_t matched) {
  if (matched >= kLongMatch) return 2;
  return matched >= kLongMatch / 2 ? 1 : 0;
}

}  // namespace

void Guesser::follow(std::span<const TokenId> text) {
  const auto size = static_cast<int32_t>(text.size());
  if (size == seen_) return;
  if (size - seen_ > kMaxSpeculativeTokens + 1) matched_ = 0;  // more than one step's tokens
  for (; seen_ < size && matched_ > 0; ++seen_) {
    const bool hit = text[source_++] == text[seen_];
    double& rate = hit_rates_[class_of(matched_)];
    rate += ((hit ? 1 : 0) - rate) / kMemory;
    matched_ = hit ? matched_ + 1 : 0;
  }
  seen_ = size;
  if (matched_ == 0) search(text);
}

double Guesser::chance(int32_t index) const {
  return matched_ == 0 ? 0 : hit_rates_[class_of(matched_ + index)];
}

// A match near the end runs on into its own guesses, which continues a repeating pattern.
std::vector<TokenId> Guesser::guess(std::span<const TokenId> text, int32_t count) const {
  TAKT_CHECK(matched_ > 0 && std::ssize(text) == seen_);
  std::vector<TokenId> guesses;
  guesses.reserve(count);
  for (int32_t i = 0; i < count; ++i) guesses.push_back(text[source_ + (i % (seen_ - source_))]);
  return guesses;
}

// The longest match, and the latest among equals.
void Guesser::search(std::span<const TokenId> text) {
  const int32_t first = std::max(seen_ - kWindow, kShortestMatch);
  for (int32_t end = seen_ - 1; end >= first && matched_ < kLongMatch; --end) {
    const int32_t most = std::min(end, kLongMatch);
    int32_t length = 0;
    while (length < most && text[end - 1 - length] == text[seen_ - 1 - length]) ++length;
    if (length < kShortestMatch || length <= matched_) continue;
    matched_ = length;
    source_ = end;
  }
}

}  // namespace takt
