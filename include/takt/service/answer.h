#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "takt/core/event.h"
#include "takt/metrics/metrics.h"
#include "takt/metrics/timeline.h"
#include "takt/service/generate.h"
#include "takt/service/validate.h"
#include "takt/text/detokenizer.h"
#include "takt/text/reply_parser.h"
#include "takt/text/stop_matcher.h"

namespace takt {

// Turns one sequence's events into text for the client and samples for the histograms.
class Answer {
 public:
  Answer(int32_t index, const ValidRequest& valid, const Tokenizer& tokenizer, Timeline timeline,
         Metrics& metrics);

  // Returns the start of the echo, if the request asked for one.
  std::optional<Delta> on_scheduled(const Scheduled& scheduled, TimePoint at);
  void on_preempted(TimePoint at) { timeline_.mark_preempted(at); }
  void on_resumed() { timeline_.mark_resumed(); }
  Delta on_scored(const Scored& scored) const;
  // A stop string finishes the answer at this token, whatever the engine goes on to compute.
  Delta on_token(const Generated& generated, TimePoint at);
  // The request ended, so this answer does too if it had not.
  void abandon();

  bool finished() const { return finished_; }
  const Usage& usage() const { return usage_; }
  // Up to its last token if it has finished, or else up to `now`.
  Account account(TimePoint now) const;

 private:
  StopMatcher::Output next_text(const Generated& generated);
  void divide_reply(ReplyParser& parser, bool last, Delta& delta) const;
  TokenDetail describe(TokenId token, std::optional<float> logprob) const;
  PositionLogprobs describe(TokenId token, float logprob, std::span<const TokenLogprob> top) const;

  int32_t index_;
  int32_t min_tokens_;
  bool wants_logprobs_;
  bool parallel_tool_calls_;
  bool offers_tools_;
  bool only_echo_;
  TokenId first_prompt_token_;
  std::optional<std::string> echo_;  // until it is sent
  const Tokenizer* tokenizer_;
  Metrics* metrics_;
  Detokenizer detokenizer_;
  StopMatcher stops_;
  std::optional<ReplyParser> parser_;
  Timeline timeline_;
  Usage usage_;
  bool finished_ = false;
};

}  // namespace takt
