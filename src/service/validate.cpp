#include "takt/service/validate.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "takt/core/quote.h"
#include "takt/service/chat_prompt.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

constexpr size_t kMaxStopStrings = 64;
constexpr size_t kMaxStopBytes = 1024;
// Leaves room within kMaxStopTokens for the model's own.
constexpr size_t kMaxStopTokenIds = 32;
constexpr int32_t kMaxPriority = 1'000'000;

// Stores the value, if there is one. Written so that NaN fails.
template <typename Wire, typename Field>
Status take(std::string_view name, std::optional<Wire> value, std::type_identity_t<Wire> lowest,
            std::type_identity_t<Wire> highest, Field& field) {
  if (!value) return {};
  const bool in_range = *value >= lowest && *value <= highest;
  if (!in_range) {
    return invalid_argument(
        fmt::format("{} must be from {} to {}, not {}", name, lowest, highest, *value));
  }
  field = static_cast<Field>(*value);
  return {};
}

Status check_count(std::string_view name, size_t count, size_t limit, std::string_view unit) {
  if (count <= limit) return {};
  return invalid_argument(fmt::format("{} has {} {}; the limit is {}", name, count, unit, limit));
}

Status check_token(std::string_view name, int64_t id, const ServedModel& model) {
  if (id >= 0 && id < model.vocabulary_size) return {};
  return invalid_argument(fmt::format("{} holds token id {}; the model's ids are from 0 to {}",
                                      name, id, model.vocabulary_size - 1));
}

Result<Sampling> read_sampling(const GenerateInput& input, const ServedModel& model) {
  Sampling out = model.defaults;
  TAKT_RETURN_IF_ERROR(take("temperature", input.temperature, 0, 100, out.temperature));
  TAKT_RETURN_IF_ERROR(take("min_p", input.min_p, 0, 1, out.min_p));
  TAKT_RETURN_IF_ERROR(take("logprobs", input.logprobs, 0, kMaxTopLogprobs, out.logprobs));
  TAKT_RETURN_IF_ERROR(
      take("presence_penalty", input.presence_penalty, -2, 2, out.presence_penalty));
  TAKT_RETURN_IF_ERROR(
      take("frequency_penalty", input.frequency_penalty, -2, 2, out.frequency_penalty));
  TAKT_RETURN_IF_ERROR(
      take("repetition_penalty", input.repetition_penalty, 0.01, 100, out.repetition_penalty));

  TAKT_RETURN_IF_ERROR(take("top_p", input.top_p, 0, 1, out.top_p));
  out.top_p = std::max(out.top_p, std::numeric_limits<float>::min());
  if (out.temperature < kMinTemperature) out.temperature = 0;

  const int64_t top_k = input.top_k.value_or(out.top_k);
  if (top_k < -1) return invalid_argument(fmt::format("top_k must be -1 or more, not {}", top_k));
  out.top_k = top_k > 0 && top_k < model.vocabulary_size ? static_cast<int32_t>(top_k) : 0;
  return out;
}

Result<std::vector<LogitBias>> read_biases(const GenerateInput& input, const ServedModel& model) {
  std::vector<LogitBias> biases;
  for (const auto& [id, value] : input.logit_bias) {
    TAKT_RETURN_IF_ERROR(check_token("logit_bias", id, model));
    LogitBias bias{.token = static_cast<TokenId>(id), .bias = 0};
    TAKT_RETURN_IF_ERROR(take("logit_bias", std::optional(value), -100, 100, bias.bias));
    biases.push_back(bias);
  }
  return biases;
}

Status check_stop_strings(const std::vector<std::string>& stops) {
  TAKT_RETURN_IF_ERROR(check_count("stop", stops.size(), kMaxStopStrings, "strings"));
  for (const std::string& stop : stops) {
    if (stop.empty()) return invalid_argument("stop holds an empty string");
    if (!is_valid_utf8(stop))
      return invalid_argument("stop holds a string that is not valid UTF-8");
    TAKT_RETURN_IF_ERROR(check_count("a string in stop", stop.size(), kMaxStopBytes, "bytes"));
  }
  return {};
}

Result<std::vector<TokenId>> read_stop_tokens(const GenerateInput& input,
                                              const ServedModel& model) {
  TAKT_ASSIGN_OR_RETURN(auto tokens,
                        validate_tokens("stop_token_ids", input.stop_token_ids, model));
  if (!input.ignore_eos) {
    tokens.insert(tokens.end(), model.eos_tokens.begin(), model.eos_tokens.end());
  }
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  if (input.min_tokens > 0 && std::ssize(tokens) == model.vocabulary_size) {
    return invalid_argument("min_tokens cannot be reached: stop_token_ids covers every token");
  }
  return tokens;
}

Result<std::vector<TokenId>> read_prompt(const GenerateInput& input, const ServedModel& model) {
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&input.prompt)) {
    if (ids->empty()) return invalid_argument(fmt::format("{} is empty", input.ids_field));
    return validate_tokens(input.ids_field, *ids, model);
  }
  TAKT_ASSIGN_OR_RETURN(auto tokens, encode_prompt(input.prompt, input.add_special_tokens, model));
  if (tokens.empty()) return invalid_argument("prompt has no tokens");
  // A tokenizer can have added tokens for which the model has no embedding.
  TAKT_RETURN_IF_ERROR(check_token("prompt", std::ranges::max(tokens), model));
  return tokens;
}

// A priority past the tenant's bound is held to it, and not refused: an operator who tightens the
// bound under load means to slow the tenant down.
Status set_standing(const GenerateInput& input, Request& request) {
  TAKT_RETURN_IF_ERROR(
      take("priority", input.priority, -kMaxPriority, kMaxPriority, request.priority));
  request.priority = std::max(request.priority, input.caller.min_priority.value_or(-kMaxPriority));
  request.tenant = input.caller.tenant;
  request.tenant_weight = input.caller.weight;
  return {};
}

// What the answer holds besides generated text.
Status set_reply(const GenerateInput& input, const ServedModel& model, ValidRequest& valid) {
  Request& request = valid.request;
  if (const auto* chat = std::get_if<Chat>(&input.prompt)) {
    if (input.echo) return invalid_argument("echo is for a prompt, not for a chat");
    valid.parallel_tool_calls = chat->parallel_tool_calls;
    valid.continues_text = chat->continue_final_message;
    TAKT_ASSIGN_OR_RETURN(valid.reply, reply_format(*chat, request.prompt, model));
  }
  if (!input.echo) return {};
  const auto* text = std::get_if<std::string>(&input.prompt);
  valid.echo = text != nullptr ? *text : model.tokenizer->decode(request.prompt, false);
  valid.only_echo = input.max_tokens == 0;
  request.prompt_logprobs = request.sampling.logprobs >= 0;
  return {};
}

Status set_lengths(const GenerateInput& input, const ServedModel& model, Request& request) {
  const int64_t prompt = std::ssize(request.prompt);
  const int64_t room = model.max_model_len - prompt;
  const int64_t least = input.echo && input.max_tokens == 0 ? 0 : 1;
  // Client libraries recognise this error by its first words.
  const std::string context =
      fmt::format("{} is {} tokens (max-model-len)", kContextError, model.max_model_len);
  if (room < least) {
    return invalid_argument(
        fmt::format("{}, and a prompt of {} tokens leaves no room for an answer", context, prompt));
  }
  if (input.max_tokens > room) {
    return invalid_argument(
        fmt::format("{}, and a prompt of {} tokens leaves {}, but max_tokens is {}", context,
                    prompt, room, *input.max_tokens));
  }
  TAKT_RETURN_IF_ERROR(take("max_tokens", input.max_tokens, least, room, request.max_tokens));
  request.max_tokens = std::max(request.max_tokens, 1);
  TAKT_RETURN_IF_ERROR(
      take("min_tokens", input.min_tokens, 0, input.max_tokens.value_or(room), request.min_tokens));
  if (!input.max_tokens) {
    request.max_tokens =
        std::clamp(model.max_output_tokens, request.min_tokens, static_cast<int32_t>(room));
  }
  return {};
}

}  // namespace

Result<std::vector<TokenId>> validate_tokens(std::string_view field, std::span<const int64_t> ids,
                                             const ServedModel& model) {
  for (const int64_t id : ids) TAKT_RETURN_IF_ERROR(check_token(field, id, model));
  return std::vector<TokenId>(ids.begin(), ids.end());
}

Status check_sizes(const GenerateInput& input, const std::string& served_name) {
  TAKT_RETURN_IF_ERROR(check_model_name(input.model, served_name));
  TAKT_RETURN_IF_ERROR(check_stop_strings(input.stop));
  TAKT_RETURN_IF_ERROR(
      check_count("logit_bias", input.logit_bias.size(), kMaxLogitBiases, "entries"));
  TAKT_RETURN_IF_ERROR(
      check_count("stop_token_ids", input.stop_token_ids.size(), kMaxStopTokenIds, "ids"));
  if (!input.request_id) return {};
  if (!is_valid_utf8(*input.request_id)) return invalid_argument("request_id is not valid UTF-8");
  return check_count("request_id", input.request_id->size(), kMaxRequestIdBytes, "bytes");
}

Status check_model_name(const std::optional<std::string>& asked, const std::string& served) {
  if (!asked || *asked == served) return {};
  return not_found(
      fmt::format("model {} is not served here; this server has {}", quote(*asked), quote(served)));
}

Result<std::vector<TokenId>> encode_prompt(const Prompt& prompt, bool add_special_tokens,
                                           const ServedModel& model) {
  if (const auto* chat = std::get_if<Chat>(&prompt)) return encode_chat(*chat, model);
  const auto* text = std::get_if<std::string>(&prompt);
  if (text == nullptr) return invalid_argument("a prompt or a chat is required");
  Result<std::vector<TokenId>> tokens = model.tokenizer->encode(*text, add_special_tokens);
  if (!tokens.ok()) return tokens.status().within("prompt");
  return tokens;
}

Result<ValidRequest> validate(const GenerateInput& input, const ServedModel& model,
                              uint64_t default_seed) {
  ValidRequest valid;
  Request& request = valid.request;
  TAKT_RETURN_IF_ERROR(check_sizes(input, model.name));
  TAKT_RETURN_IF_ERROR(take("n", input.n, 1, kMaxAnswers, valid.answers));
  TAKT_RETURN_IF_ERROR(set_standing(input, request));
  TAKT_ASSIGN_OR_RETURN(request.sampling, read_sampling(input, model));
  request.sampling.seed = input.seed ? static_cast<uint64_t>(*input.seed) : default_seed;
  TAKT_ASSIGN_OR_RETURN(request.logit_bias, read_biases(input, model));
  valid.stops = StopMatcher(input.stop);
  TAKT_ASSIGN_OR_RETURN(request.stop_tokens, read_stop_tokens(input, model));
  // Last, since tokenizing is the only part that takes time.
  TAKT_ASSIGN_OR_RETURN(request.prompt, read_prompt(input, model));
  TAKT_RETURN_IF_ERROR(set_lengths(input, model, request));
  TAKT_RETURN_IF_ERROR(set_reply(input, model, valid));
  return valid;
}

}  // namespace takt
