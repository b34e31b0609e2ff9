#include "takt/service/answer.h"

#include <random>
#include <utility>

#include "takt/text/utf8.h"

namespace takt {
namespace {

// Special tokens are left out of the text, but a model may have these among them.
bool is_reply_marker(std::string_view text, bool tools) {
  if (text == "<think>" || text == "</think>") return true;
  return tools && (text == "<tool_call>" || text == "</tool_call>" || text == "<|python_tag|>");
}

std::string new_call_id() {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz0123456789";
  thread_local std::mt19937_64 random(std::random_device{}());
  std::string id = "call_";
  for (int i = 0; i < 24; ++i) id += kLetters[random() % kLetters.size()];
  return id;
}

}  // namespace

Answer::Answer(int32_t index, const ValidRequest& valid, const Tokenizer& tokenizer,
               Timeline timeline, Metrics& metrics)
    : index_(index),
      min_tokens_(valid.request.min_tokens),
      wants_logprobs_(valid.request.sampling.logprobs >= 0),
      parallel_tool_calls_(valid.parallel_tool_calls),
      offers_tools_(valid.reply && valid.reply->tools != ToolFormat::kNone),
      only_echo_(valid.only_echo),
      first_prompt_token_(valid.request.prompt.front()),
      echo_(valid.echo),
      tokenizer_(&tokenizer),
      metrics_(&metrics),
      detokenizer_(tokenizer, valid.continues_text, Detokenizer::SpecialTokens::kKeep),
      stops_(valid.stops),
      parser_(valid.reply),
      timeline_(std::move(timeline)),
      usage_{.prompt_tokens = static_cast<int32_t>(valid.request.prompt.size())} {}

std::optional<Delta> Answer::on_scheduled(const Scheduled& scheduled, TimePoint at) {
  usage_.cached_tokens = scheduled.cached_tokens - scheduled.imported_tokens;
  usage_.imported_tokens = scheduled.imported_tokens;
  metrics_->answer_scheduled(
      timeline_.mark_scheduled(at, usage_.prompt_tokens - scheduled.cached_tokens));
  if (!echo_) return std::nullopt;
  Delta delta{.index = index_, .echoed = true, .text = std::move(*echo_), .usage = usage_};
  if (wants_logprobs_) {
    delta.token = first_prompt_token_;
    delta.logprobs = PositionLogprobs{.chosen = describe(first_prompt_token_, std::nullopt)};
  }
  return delta;
}

Delta Answer::on_scored(const Scored& scored) const {
  return {.index = index_,
          .echoed = true,
          .token = scored.token,
          .logprobs = describe(scored.token, scored.logprob, scored.top),
          .usage = usage_};
}

Delta Answer::on_token(const Generated& generated, TimePoint at) {
  TAKT_CHECK(!finished_);
  if (const std::optional<Duration> gap = timeline_.mark_token(at)) {
    metrics_->next_token(*gap);
  } else {
    metrics_->first_token(timeline_.timing(), usage_.prompt_tokens);
  }

  Delta delta{.index = index_};
  FinishReason reason = FinishReason::kLength;
  if (!only_echo_) {
    metrics_->token_generated();
    ++usage_.completion_tokens;
    StopMatcher::Output output = next_text(generated);
    reason = output.stopped ? FinishReason::kStop : generated.finish;
    delta.token = generated.token;
    delta.text = std::move(output.text);
    if (parser_) divide_reply(*parser_, reason != FinishReason::kNone, delta);
    if (wants_logprobs_)
      delta.logprobs = describe(generated.token, generated.logprob, generated.top);
  }
  delta.usage = usage_;
  if (reason == FinishReason::kNone) return delta;

  finished_ = true;
  const bool called_tools = reason == FinishReason::kStop && parser_ && parser_->called_tools();
  delta.finish =
      Finish{.reason = reason, .called_tools = called_tools, .timing = timeline_.timing()};
  metrics_->answer_ended(delta.finish->timing, reason);
  return delta;
}

void Answer::abandon() {
  if (std::exchange(finished_, true) || timeline_.tokens() == 0) return;
  metrics_->answer_ended(timeline_.timing(), FinishReason::kNone);
}

Account Answer::account(TimePoint now) const {
  return timeline_.account(finished_ ? TimePoint::min() : now);
}

StopMatcher::Output Answer::next_text(const Generated& generated) {
  const bool last = generated.finish != FinishReason::kNone;
  std::string piece;
  const bool shown =
      !tokenizer_->is_special(generated.token) ||
      (parser_ && is_reply_marker(tokenizer_->token_bytes(generated.token), offers_tools_));
  if (shown && generated.finish != FinishReason::kStop) piece = detokenizer_.push(generated.token);
  if (last) piece += detokenizer_.finish();
  StopMatcher::Output output = stops_.push(piece, timeline_.tokens() > min_tokens_);
  if (last && !output.stopped) output.text += stops_.finish();
  return output;
}

void Answer::divide_reply(ReplyParser& parser, bool last, Delta& delta) const {
  const auto add = [&](const ReplyDelta& part) {
    delta.text += part.text;
    delta.reasoning += part.reasoning;
    for (const ToolCallDelta& call : part.tool_calls) {
      if (call.index > 0 && !parallel_tool_calls_) continue;
      // Clients expect a call at most once in a chunk.
      if (delta.tool_calls.empty() || delta.tool_calls.back().index != call.index) {
        const std::string id = call.name.empty() ? "" : new_call_id();
        delta.tool_calls.push_back({.index = call.index, .id = id, .name = call.name});
      }
      delta.tool_calls.back().arguments += call.arguments;
    }
  };
  add(parser.push(std::exchange(delta.text, {})));
  if (last) add(parser.finish());
}

TokenDetail Answer::describe(TokenId token, std::optional<float> logprob) const {
  const std::string bytes(tokenizer_->token_bytes(token));
  return {.token = token,
          .text = to_valid_utf8(bytes),
          .bytes = bytes,
          .special = tokenizer_->is_special(token),
          .logprob = logprob};
}

PositionLogprobs Answer::describe(TokenId token, float logprob,
                                  std::span<const TokenLogprob> top) const {
  PositionLogprobs logprobs{.chosen = describe(token, logprob)};
  for (const TokenLogprob& other : top)
    logprobs.top.push_back(describe(other.token, other.logprob));
  return logprobs;
}

}  // namespace takt
