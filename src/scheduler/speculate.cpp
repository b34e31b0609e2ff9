// The part of Scheduler that decides how far to guess ahead of each stream, and checks the guesses.

#include <algorithm>
#include <iterator>

#include "takt/scheduler/scheduler.h"

namespace takt {
namespace {

constexpr int32_t kMostStreams = 32;  // bounds the searching that a step waits for
constexpr double kLeastChance = 0.3;  // that a guess and all before it are right
// A step with guesses must promise this many times the tokens a second of one without. That covers
// errors of prediction, and a GPU's idle moment, since nothing is launched behind such a step.
constexpr double kLeastGain = 1.15;

// Turns the decode at `position` into a check of `guesses`.
StepShape with_guesses(StepShape shape, int32_t position, int32_t guesses) {
  --shape.tokens;
  --shape.samples;
  --shape.decodes;
  shape.decode_context -= position + 1;
  shape.add(position, guesses + 1, guesses + 1);
  return shape;
}

// A step of decodes, to which guesses are added while they raise its rate of tokens.
struct Bet {
  StepShape shape;
  double tokens = 0;  // expected
  double rate = 0;    // of them a second
  int32_t spare_tokens = 0;
  int32_t spare_blocks = 0;
};

}  // namespace

// A count for each of running_, or none at all. Prompts that wait have the first claim on spare
// time.
std::vector<int32_t> Scheduler::count_guesses() {
  if (config_.num_speculative_tokens == 0 || !backlog_.empty() || running_.empty() ||
      num_running() > kMostStreams) {
    return {};
  }
  Bet bet{.tokens = 1.0 * num_running(),
          .spare_tokens =
              std::min(config_.max_num_seqs, config_.max_num_batched_tokens) - num_running(),
          .spare_blocks = pool().num_free() - num_running()};
  for (const Sequence* sequence : running_) bet.shape.add(sequence->planned, 1, 1);
  const double plain_rate = bet.rate = bet.tokens / to_seconds(cost_.predict(bet.shape));
  const Duration longest =
      scaled(targets().itl.value_or(Duration::max()), kUsableGap / cost_.caution());

  std::vector<int32_t> counts;
  for (Sequence* sequence : running_) {
    sequence->guesser.follow(sequence->tokens);
    const int32_t length = sequence->length();
    const int32_t most = std::min({config_.num_speculative_tokens, bet.spare_tokens,
                                   sequence->request.max_tokens - sequence->output_length() - 1});
    const Bet before = bet;
    Bet next = before;
    int32_t& best = counts.emplace_back(0);
    double chance = 1;
    for (int32_t count = 1; count <= most; ++count) {
      chance *= sequence->guesser.chance(count - 1);
      next.spare_blocks =
          before.spare_blocks - (tables_.blocks_for(length + count) - tables_.blocks_for(length));
      if (chance < kLeastChance || next.spare_blocks < 0) break;
      next.shape = with_guesses(before.shape, sequence->planned, count);
      const Duration time = cost_.predict(next.shape);
      if (time > longest) break;
      --next.spare_tokens;
      next.tokens += chance;
      next.rate = next.tokens / to_seconds(time);
      if (next.rate <= bet.rate) continue;
      bet = next;
      best = count;
    }
  }
  if (bet.rate < kLeastGain * plain_rate) counts.clear();
  return counts;
}

// A guess follows a token that has been seen, and what follows a guess depends on its check.
bool Scheduler::waits_to_guess() {
  return !flights_.empty() &&
         (flights_.front().record.drafted_tokens > 0 || !count_guesses().empty());
}

// Returns how many tokens it guessed.
int32_t Scheduler::make_guesses() {
  if (!flights_.empty()) return 0;
  const std::vector<int32_t> counts = count_guesses();
  int32_t total = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    Sequence& sequence = *running_[i];
    if (counts[i] > 0) sequence.guesses = sequence.guesser.guess(sequence.tokens, counts[i]);
    total += counts[i];
  }
  return total;
}

// Takes the draws up to the first that differs from its guess, which are those that plain decoding
// would have made, and winds the sequence back to there. Returns how many guesses were right.
int32_t Scheduler::check_guesses(Sequence& sequence, std::span<const SampleResult> samples,
                                 TimePoint at) {
  const auto guessed = static_cast<int32_t>(sequence.guesses.size());
  int32_t right = 0;
  accept(sequence, samples[0], at);
  while (right < guessed && sequence.state != Sequence::State::kEnded &&
         samples[right].token == sequence.guesses[right]) {
    accept(sequence, samples[++right], at);
  }
  const int32_t wrong = guessed - right;
  sequence.planned -= wrong;
  sequence.committed -= wrong;
  sequence.next_sample -= wrong;
  sequence.samples_in_flight -= wrong;
  sequence.guesses.clear();
  tables_.trim(sequence);
  return right;
}

}  // namespace takt
