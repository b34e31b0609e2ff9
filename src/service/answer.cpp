#include "takt/service/answer.h"

#include <utility>

#include "takt/text/utf8.h"

namespace takt {

Answer::Answer(int32_t index, const ValidRequest& valid, const Tokenizer& tokenizer,
               Timeline timeline, Metrics& metrics)
    : index_(index),
      min_tokens_(valid.request.min_tokens),
      wants_logprobs_(valid.request.sampling.logprobs >= 0),
      tokenizer_(&tokenizer),
      metrics_(&metrics),
      detokenizer_(tokenizer),
      stops_(valid.stop),
      timeline_(timeline),
      usage_{.prompt_tokens = static_cast<int32_t>(valid.request.prompt.size())} {}

void Answer::on_scheduled(const Scheduled& scheduled, TimePoint at) {
  usage_.cached_tokens = scheduled.cached_tokens;
  metrics_->answer_scheduled(timeline_.mark_scheduled(at));
}

Delta Answer::on_token(const Generated& generated, TimePoint at) {
  TAKT_CHECK(!finished_);
  if (const std::optional<Duration> gap = timeline_.mark_token(at)) {
    metrics_->next_token(*gap);
  } else {
    metrics_->first_token(timeline_.timing(), usage_.prompt_tokens);
  }
  usage_.completion_tokens = timeline_.tokens();

  StopMatcher::Output output = next_text(generated);
  Delta delta{.index = index_, .token = generated.token, .text = std::move(output.text)};
  if (wants_logprobs_) delta.logprobs = describe(generated);
  const FinishReason reason = output.stopped ? FinishReason::kStop : generated.finish;
  if (reason != FinishReason::kNone) {
    finished_ = true;
    delta.finish = Finish{.reason = reason, .usage = usage_, .timing = timeline_.timing()};
    metrics_->answer_ended(delta.finish->timing, reason);
  }
  return delta;
}

void Answer::abandon() {
  if (std::exchange(finished_, true) || timeline_.tokens() == 0) return;
  metrics_->answer_ended(timeline_.timing(), FinishReason::kNone);
}

bool Answer::on_target(const Targets& targets, TimePoint now) const {
  return finished_ ? targets.met_by(timeline_.timing()) : timeline_.on_target(targets, now);
}

StopMatcher::Output Answer::next_text(const Generated& generated) {
  const bool last = generated.finish != FinishReason::kNone;
  std::string piece;
  if (generated.finish != FinishReason::kStop) piece = detokenizer_.push(generated.token);
  if (last) piece += detokenizer_.finish();
  StopMatcher::Output output = stops_.push(piece, timeline_.tokens() > min_tokens_);
  if (last && !output.stopped) output.text += stops_.finish();
  return output;
}

PositionLogprobs Answer::describe(const Generated& generated) const {
  const auto detail = [this](TokenId token, float logprob) {
    const std::string bytes(tokenizer_->token_bytes(token));
    return TokenDetail{
        .token = token, .text = to_valid_utf8(bytes), .bytes = bytes, .logprob = logprob};
  };
  PositionLogprobs logprobs{.chosen = detail(generated.token, generated.logprob)};
  for (const TokenLogprob& top : generated.top) {
    logprobs.top.push_back(detail(top.token, top.logprob));
  }
  return logprobs;
}

}  // namespace takt
