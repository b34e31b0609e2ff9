#include "completion_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <set>

#include "reply.h"

namespace takt {
namespace {

void append(std::string& list, std::string_view element) {
  if (!list.empty()) list += ',';
  list += element;
}

// JSON has no infinity; OpenAI writes -9999 for it.
std::string logprob_json(std::optional<float> logprob) {
  return logprob ? fmt::format("{}", *logprob >= -9999 ? *logprob : -9999) : "null";
}

// A token that is only part of a character is spelt as OpenAI does, which keeps such keys apart.
std::string token_json(const TokenDetail& detail) {
  if (detail.text == detail.bytes) return json_string(detail.text);
  std::string spelt = "bytes:";
  for (const char byte : detail.bytes)
    spelt += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return json_string(spelt);
}

std::string chat_token_fields(const TokenDetail& detail) {
  std::string bytes;
  for (const char byte : detail.bytes) append(bytes, std::to_string(static_cast<uint8_t>(byte)));
  return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", token_json(detail),
                     logprob_json(detail.logprob), bytes);
}

// The likeliest tokens and the chosen one, by their text.
std::string top_map_json(const PositionLogprobs& logprobs) {
  if (!logprobs.chosen.logprob) return "null";
  std::string members;
  std::set<std::string_view> seen;
  const auto add = [&](const TokenDetail& detail) {
    if (!seen.insert(detail.bytes).second) return;
    append(members, token_json(detail) + ":" + logprob_json(detail.logprob));
  };
  std::ranges::for_each(logprobs.top, add);
  add(logprobs.chosen);
  return "{" + members + "}";
}

// What a token puts in the text. An echo lacks what the tokenizer added: BOS, or a leading space.
std::string_view shown_bytes(const TokenDetail& detail, bool echoed, std::string_view echo_left) {
  const std::string_view bytes = detail.bytes;
  if (echoed && echo_left.starts_with(bytes)) return bytes;
  if (detail.special) return {};
  return echoed && bytes.starts_with(' ') ? bytes.substr(1) : bytes;
}

std::string tool_call_json(const ToolCallPiece& call, bool stream) {
  const std::string index = stream ? fmt::format(R"("index":{},)", call.index) : "";
  if (call.id.empty()) {
    return fmt::format(R"({{{}"function":{{"arguments":{}}}}})", index,
                       json_string(call.arguments));
  }
  return fmt::format(R"({{{}"id":{},"type":"function","function":{{"name":{},"arguments":{}}}}})",
                     index, json_string(call.id), json_string(call.name),
                     json_string(call.arguments));
}

std::string timing_json(const Timing& timing) {
  const auto ms = [](std::optional<Duration> time) {
    return time ? fmt::format("{}", to_milliseconds(*time)) : "null";
  };
  std::string parts;
  for (const Cause cause : kCauses) {
    append(parts, fmt::format(R"("{}_ms":{})", cause_name(cause), ms(timing.parts[cause])));
  }
  return fmt::format(
      R"({{"tokenize_ms":{},"transfer_ms":{},"queue_ms":{},"prefill_ms":{},"ttft_ms":{},)"
      R"("tpot_ms":{},"max_gap_ms":{},"e2e_ms":{},"parts":{{{}}},)"
      R"("max_gap_cause":{}}})",
      ms(timing.tokenize), ms(timing.transfer), ms(timing.queue), ms(timing.prefill),
      ms(timing.ttft), ms(timing.tpot), ms(timing.max_gap), ms(timing.e2e), parts,
      timing.max_gap_cause ? json_string(cause_name(*timing.max_gap_cause)) : "null");
}

std::string_view object_name(bool chat, bool stream) {
  if (!chat) return "text_completion";
  return stream ? "chat.completion.chunk" : "chat.completion";
}

}  // namespace

CompletionWriter::CompletionWriter(const CompletionRequest& request, const std::string& id,
                                   const std::string& model)
    : chat_(request.endpoint == Endpoint::kChat),
      stream_(request.stream),
      include_usage_(request.include_usage),
      continuous_usage_(request.continuous_usage),
      wants_logprobs_(request.input.logprobs.has_value()),
      answers_(request.input.n.value_or(1)),
      head_(fmt::format(R"("id":{},"object":"{}","created":{},"model":{})",
                        json_string((chat_ ? "chatcmpl-" : "cmpl-") + id),
                        object_name(chat_, stream_), std::time(nullptr), json_string(model))),
      counted_(request.prompts.size()) {}

std::optional<std::string> CompletionWriter::add(size_t prompt, const Delta& delta) {
  const int64_t index = (static_cast<int64_t>(prompt) * answers_) + delta.index;
  Choice& choice = choices_[index];
  Content& content = choice.content;
  const int64_t bytes_before = content.bytes();
  content.text += delta.text;
  content.reasoning += delta.reasoning;
  for (const ToolCallPiece& piece : delta.tool_calls) {
    if (content.tool_calls.empty() || content.tool_calls.back().index != piece.index) {
      content.tool_calls.push_back(piece);
    } else {
      content.tool_calls.back().arguments += piece.arguments;
    }
  }
  if (delta.logprobs) {
    if (delta.echoed) choice.echo += delta.text;
    add_logprobs(*delta.logprobs, delta.echoed, choice);
  }
  choice.finish = delta.finish;
  count(prompt, delta);
  if (!stream_) {
    held_bytes_ += content.bytes() - bytes_before;
    return std::nullopt;
  }

  // Load tools take the first chunk for the first token, so none goes out empty.
  if (content.bytes() == 0 && content.tool_calls.empty() && !delta.finish) return std::nullopt;
  std::string chunk;
  chunk.reserve(head_.size() + 160);
  chunk.append("{").append(head_).append(R"(,"choices":[)");
  write_choice(index, choice, chunk);
  chunk += ']';
  if (continuous_usage_) chunk += R"(,"usage":)" + usage_json();
  if (delta.finish) chunk += R"(,"timing":)" + timing_json(delta.finish->timing);
  content = {};
  choice.began = true;
  chunk += '}';
  return chunk;
}

std::optional<std::string> CompletionWriter::usage_chunk() const {
  if (!include_usage_) return std::nullopt;
  return fmt::format(R"({{{},"choices":[],"usage":{}}})", head_, usage_json());
}

std::string CompletionWriter::whole_reply() const {
  std::string choices;
  for (const auto& [index, choice] : choices_) {
    if (!choices.empty()) choices += ',';
    write_choice(index, choice, choices);
  }
  return fmt::format(R"({{{},"choices":[{}],"usage":{},"timing":{}}})", head_, choices,
                     usage_json(), timing_json(slowest_));
}

int64_t CompletionWriter::Content::bytes() const {
  return std::ssize(text) + std::ssize(reasoning) + std::ssize(logprobs.entries) +
         std::ssize(logprobs.tokens) + std::ssize(logprobs.values) + std::ssize(logprobs.tops) +
         std::ssize(logprobs.offsets);
}

void CompletionWriter::add_logprobs(const PositionLogprobs& logprobs, bool echoed,
                                    Choice& choice) const {
  LogprobLists& lists = choice.content.logprobs;
  if (chat_) {
    std::string top;
    for (const TokenDetail& other : logprobs.top) append(top, "{" + chat_token_fields(other) + "}");
    append(lists.entries,
           fmt::format(R"({{{},"top_logprobs":[{}]}})", chat_token_fields(logprobs.chosen), top));
    return;
  }
  append(lists.tokens, token_json(logprobs.chosen));
  append(lists.values, logprob_json(logprobs.chosen.logprob));
  append(lists.tops, top_map_json(logprobs));
  append(lists.offsets, std::to_string(choice.characters));
  const std::string_view rest =
      std::string_view(choice.echo).substr(std::min(choice.echo_passed, choice.echo.size()));
  const std::string_view shown = shown_bytes(logprobs.chosen, echoed, rest);
  choice.echo_passed += shown.size();
  choice.characters +=
      std::ranges::count_if(shown, [](char byte) { return (byte & 0xc0) != 0x80; });
}

void CompletionWriter::count(size_t prompt, const Delta& delta) {
  // A prompt counts once, however many answers it has.
  if (!counted_.at(prompt)) {
    counted_[prompt] = true;
    usage_.prompt_tokens += delta.usage.prompt_tokens;
    usage_.cached_tokens += delta.usage.cached_tokens;
  }
  if (delta.token && !delta.echoed) ++usage_.completion_tokens;
  if (delta.finish && delta.finish->timing.e2e >= slowest_.e2e) slowest_ = delta.finish->timing;
}

// By appending, since this runs for every token.
void CompletionWriter::write_choice(int64_t index, const Choice& choice, std::string& out) const {
  out.append(R"({"index":)").append(std::to_string(index));
  if (chat_) {
    out.append(stream_ ? R"(,"delta":)" : R"(,"message":)").append(message_json(choice));
  } else {
    out.append(R"(,"text":)").append(json_string(choice.content.text));
  }
  out.append(R"(,"logprobs":)").append(logprobs_json(choice.content.logprobs));
  out.append(R"(,"finish_reason":)");
  out.append(choice.finish ? json_string(finish_name(*choice.finish)) : "null").append("}");
}

std::string CompletionWriter::message_json(const Choice& choice) const {
  const Content& content = choice.content;
  std::string members = choice.began ? "" : R"("role":"assistant")";
  // An empty answer is "", and one that is only tool calls is null.
  const bool is_text = !choice.began && content.tool_calls.empty();
  if (!content.text.empty() || is_text) {
    append(members, R"("content":)" + json_string(content.text));
  } else if (!stream_) {
    append(members, R"("content":null)");
  }
  if (!content.reasoning.empty()) {
    append(members, fmt::format(R"("reasoning":{0},"reasoning_content":{0})",
                                json_string(content.reasoning)));
  }
  std::string calls;
  for (const ToolCallPiece& call : content.tool_calls) append(calls, tool_call_json(call, stream_));
  if (!calls.empty()) append(members, R"("tool_calls":[)" + calls + "]");
  return "{" + members + "}";
}

std::string CompletionWriter::logprobs_json(const LogprobLists& lists) const {
  if (!wants_logprobs_) return "null";
  if (chat_) return fmt::format(R"({{"content":[{}]}})", lists.entries);
  return fmt::format(
      R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
      lists.tokens, lists.values, lists.tops, lists.offsets);
}

std::string CompletionWriter::usage_json() const {
  return fmt::format(R"({{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}}}})",
                     usage_.prompt_tokens, usage_.completion_tokens,
                     int64_t{usage_.prompt_tokens} + usage_.completion_tokens,
                     usage_.cached_tokens);
}

}  // namespace takt
