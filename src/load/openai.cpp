// OpenAI's wire format, as servers really speak it: any field may be absent or of another type.

#include "openai.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "curl_request.h"
#include "takt/core/quote.h"
#include "takt/load/event_stream.h"
#include "transports.h"

namespace takt::load {
namespace {

using Json = nlohmann::json;
using report::Outcome;

constexpr size_t kMaxEventBytes = size_t{1} << 20;
constexpr int kMaxPatchDepth = 100;

// Null when it is absent.
const Json& member(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string_view text_of(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

std::optional<int32_t> count_of(const Json& value) {
  if (!value.is_number()) return std::nullopt;
  const auto count = value.get<double>();
  if (count < 0 || count > workload::kMaxTokens) return std::nullopt;
  return static_cast<int32_t>(count);
}

std::optional<Duration> time_of(const Json& milliseconds) {
  return milliseconds.is_number() ? server_time(milliseconds.get<double>()) : std::nullopt;
}

std::string_view error_message(const Json& reply) {
  const Json& error = member(reply, "error");
  for (const Json* place :
       {&member(error, "message"), &error, &member(reply, "message"), &member(reply, "detail")}) {
    if (place->is_string()) return text_of(*place);
  }
  return {};
}

void read_server_figures(const Json& event, Ending& ending) {
  const auto keep = [](auto& known, const auto& news) {
    if (news) known = news;
  };
  const Json& usage = member(event, "usage");
  keep(ending.prompt_tokens, count_of(member(usage, "prompt_tokens")));
  keep(ending.output_tokens, count_of(member(usage, "completion_tokens")));
  keep(ending.cached_tokens,
       count_of(member(member(usage, "prompt_tokens_details"), "cached_tokens")));
  keep(ending.queue, time_of(member(member(event, "timing"), "queue_ms")));
  keep(ending.transfer, time_of(member(member(event, "timing"), "transfer_ms")));
  keep(ending.ttft, time_of(member(member(event, "timing"), "ttft_ms")));
}

// Ids up to the largest that the server's tokenizer gives for our words are in its vocabulary.
std::optional<int32_t> probe_vocabulary(const ClientConfig& config, const std::string& root,
                                        const ServerInfo& info) {
  std::vector<TokenId> words(kWords);
  std::iota(words.begin(), words.end(), 0);
  Json request = {{"prompt", spell(words)}, {"add_special_tokens", false}};
  request["content"] = spell(words);  // llama.cpp's name for it
  if (info.model) request["model"] = *info.model;
  const Result<Reply> reply = fetch(config.endpoint, root + "/tokenize",
                                    request.dump(-1, ' ', false, Json::error_handler_t::replace));
  if (!reply.ok() || reply->status != 200) return std::nullopt;
  const Json tokens = Json::parse(reply->body, nullptr, false);
  int32_t largest = 0;
  for (const Json& id : member(tokens, "tokens"))
    largest = std::max(largest, count_of(id).value_or(0));
  return largest >= kWords ? std::optional(largest + 1) : std::nullopt;
}

Result<ServerInfo> probe_model(const ClientConfig& config, const std::string& root) {
  TAKT_ASSIGN_OR_RETURN(const Reply reply, fetch(config.endpoint, root + "/v1/models"));
  if (reply.status == 401 || reply.status == 403) {
    return internal_error(refusal(reply.status, reply.body).error + "; see --api-key");
  }
  if (reply.status == 503) {
    return unavailable(refusal(reply.status, reply.body).error).within("the server is not ready");
  }
  ServerInfo info{.model = config.model, .vocab_size = kWords};
  const Json list = Json::parse(reply.body, nullptr, false);
  for (const Json& entry : member(list, "data")) {
    const Json& id = member(entry, "id");
    if (!id.is_string() || (info.model && text_of(id) != *info.model)) continue;
    info.model = text_of(id);
    info.max_context = count_of(member(entry, "max_model_len"));
    info.simulated = member(entry, "simulated") == true;
    // The servers that say either of these also tokenize on request, and take ids as a prompt.
    if (!config.chat && (info.max_context || entry.contains("meta"))) {
      const std::optional<int32_t> vocab_size = probe_vocabulary(config, root, info);
      info.sends_ids = vocab_size.has_value();
      info.vocab_size = vocab_size.value_or(kWords);
    }
    break;
  }
  return info;
}

Result<Json> parse_patch(const std::optional<std::string>& text) {
  int deepest = 0;
  const auto watch = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    deepest = std::max(deepest, depth);
    return true;
  };
  Json patch = Json::parse(text.value_or("{}"), watch, false);
  if (!patch.is_object() || deepest > kMaxPatchDepth) {
    return invalid_argument("--extra-body is not a JSON object");
  }
  for (const char* key :
       {"prompt", "messages", "max_tokens", "max_completion_tokens", "stream", "n", "echo"}) {
    if (patch.contains(key)) {
      return invalid_argument(fmt::format("--extra-body may not change \"{}\"", key));
    }
  }
  return patch;
}

}  // namespace

Result<OpenAiRoute> probe_openai(const ClientConfig& config) {
  TAKT_ASSIGN_OR_RETURN(const Json patch, parse_patch(config.extra_body));
  TAKT_ASSIGN_OR_RETURN(const std::string root, root_url(config.endpoint.url));
  TAKT_ASSIGN_OR_RETURN(ServerInfo info, probe_model(config, root));
  Json fields = {{"stream", true}, {"ignore_eos", true}};
  fields["stream_options"] = {{"include_usage", true}, {"continuous_usage_stats", true}};
  if (info.model) fields["model"] = *info.model;
  fields.merge_patch(patch);
  const std::string object = fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  return OpenAiRoute{.info = std::move(info),
                     .url = root + (config.chat ? "/v1/chat/completions" : "/v1/completions"),
                     .chat = config.chat,
                     .fixed_fields = object.substr(1, object.size() - 2)};
}

std::string OpenAiRoute::body(const Call& call) const {
  std::string text = fmt::format(R"({{{},"max_tokens":{},)", fixed_fields, call.max_tokens);
  if (chat) {
    return fmt::format(R"({}"messages":[{{"role":"user","content":"{}"}}]}})", text,
                       spell(call.prompt));
  }
  if (!info.sends_ids) return fmt::format(R"({}"prompt":"{}"}})", text, spell(call.prompt));
  text += R"("prompt":[)";
  for (const TokenId id : call.prompt) text.append(std::to_string(id)).push_back(',');
  text.back() = ']';
  return text + '}';
}

Ending refusal(int64_t status, std::string_view body) {
  const Json json = Json::parse(body, nullptr, false);
  const std::string_view message = error_message(json);
  Ending ending{.error =
                    server_error(fmt::format("HTTP {}", status), message.empty() ? body : message)};
  if (status == 400 || status == 404 || status == 413 || status == 422) {
    ending.outcome = Outcome::kInvalid;
  } else if (status == 429 || status == 503) {
    ending.outcome = Outcome::kRejected;
  } else if (status == 408 || status == 504) {
    ending.outcome = Outcome::kTimedOut;
  }
  return ending;
}

void EventStream::feed(std::string_view bytes, std::vector<Chunk>& chunks) {
  while (!bytes.empty() && !ended_) {
    if (std::exchange(after_return_, false) && bytes.starts_with('\n')) bytes.remove_prefix(1);
    const std::string_view part = bytes.substr(0, bytes.find_first_of("\r\n"));
    line_ += part;
    if (line_.size() + data_.size() > kMaxEventBytes) return fail("an event is over 1 MiB");
    if (part.size() == bytes.size()) return;
    after_return_ = bytes[part.size()] == '\r';
    bytes.remove_prefix(part.size() + 1);
    read_line(line_, chunks);
    line_.clear();
  }
}

void EventStream::close(std::vector<Chunk>& chunks) {
  feed("\n\n\n", chunks);
  if (ended_) return;
  if (ending_.finish_reason.empty()) {
    return fail(saw_event_ ? "the stream was cut short" : "the reply is not an event stream");
  }
  ending_.outcome = Outcome::kSucceeded;
  ended_ = true;
}

void EventStream::read_line(std::string_view line, std::vector<Chunk>& chunks) {
  if (line.starts_with("data:")) {
    data_.append(line.substr(line.starts_with("data: ") ? 6 : 5)).push_back('\n');
  } else if (line.empty() && !data_.empty()) {
    if (data_.find_first_not_of(" \n") != std::string::npos) read_event(chunks);
    data_.clear();
  }
}

void EventStream::read_event(std::vector<Chunk>& chunks) {
  saw_event_ = true;
  if (data_.starts_with("[DONE]")) {
    ending_.outcome = Outcome::kSucceeded;
    ended_ = true;
    return;
  }
  const Json event = Json::parse(data_, nullptr, false);
  if (!event.is_object()) return fail("an event is not JSON: the stream may have been cut short");
  if (!member(event, "error").is_null() || member(event, "object") == "error") {
    fail(server_error("error in the stream", error_message(event)));
    // A server that has sent keep-alive comments to a queued request can only refuse it this way.
    if (member(member(event, "error"), "type") == "rate_limit_error") {
      ending_.outcome = Outcome::kRejected;
    }
    return;
  }
  read_server_figures(event, ending_);
  const Json& choices = member(event, "choices");
  if (!choices.is_array() || choices.empty()) {
    // The closing usage also shows that the server meant to end here.
    const bool closes = count_of(member(member(event, "usage"), "completion_tokens")) > 0;
    if (closes && ending_.finish_reason.empty()) ending_.finish_reason = "unknown";
    return;
  }

  const Json& choice = choices.front();
  const Json& delta = member(choice, "delta");
  const auto has_text = [](const Json& object, std::string_view key) {
    return !text_of(member(object, key)).empty();
  };
  const bool answers = has_text(choice, "text") || has_text(delta, "content") ||
                       !member(delta, "tool_calls").empty();
  const bool reasons = has_text(delta, "reasoning") || has_text(delta, "reasoning_content");
  const std::optional<int32_t> total =
      count_of(member(member(event, "usage"), "completion_tokens"));
  // Text with no total, or a total of 0, shows that the server keeps no running count.
  if ((answers || reasons) && (!total || (*total == 0 && tokens_ == 0))) counted_ = false;
  if (!counted_) {
    if (answers || reasons) chunks.push_back({.has_answer = answers});
  } else if (total > tokens_ || answers) {
    const int32_t fresh = std::max(*total - tokens_, 0);
    chunks.push_back({.tokens = fresh, .has_answer = answers});
    tokens_ += fresh;
  }

  const std::string_view reason = text_of(member(choice, "finish_reason")).substr(0, 40);
  if (reason == "error" || reason == "abort") return fail(server_error("finish reason", reason));
  if (!reason.empty() || answers || reasons) ending_.finish_reason = reason;
}

void EventStream::fail(std::string error) {
  ending_.outcome = Outcome::kFailed;
  ending_.error = std::move(error);
  ended_ = true;
}

}  // namespace takt::load
