#include "requests.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "fields.h"

namespace takt {
namespace {

constexpr size_t kMaxPrompts = 256;
// Above the service's own limits, which then get to speak.
constexpr size_t kMaxEntries = 65536;

void refuse(const Field& field, std::string_view what = "") {
  if (field.present())
    field.fail(std::string(what) + (what.empty() ? "" : " ") + "is not supported");
}

// What OpenAI's or vLLM's API has and takt lacks. Ignoring these would give a wrong answer.
void refuse_missing_features(const Field& body) {
  for (const char* name :
       {"audio", "function_call", "functions", "prediction", "web_search_options", "guided_choice",
        "guided_grammar", "guided_json", "guided_regex", "structured_outputs", "chat_template",
        "prompt_logprobs", "truncate_prompt_tokens", "allowed_token_ids"}) {
    refuse(body[name]);
  }
  if (!body["suffix"].text().value_or("").empty()) refuse(body["suffix"]);
  if (body["response_format"]["type"].text() != "text") {
    refuse(body["response_format"], "other than text");
  }
  if (const auto best_of = body["best_of"].integer();
      best_of != 1 && best_of != body["n"].integer()) {
    refuse(body["best_of"], "above n");
  }
  for (const char* name : {"include_stop_str_in_output", "use_beam_search"}) {
    if (body[name].boolean() == true) refuse(body[name]);
  }
  if (body["skip_special_tokens"].boolean() == false) refuse(body["skip_special_tokens"], "false");
  if (!body["bad_words"].elements(kMaxEntries).empty()) refuse(body["bad_words"]);
  for (const Field& modality : body["modalities"].elements(kMaxEntries)) {
    if (modality.text() != "text") refuse(modality, "other than text");
  }
}

std::string read_content(const Field& content) {
  if (!content.is_array()) return content.text().value_or("");
  std::string text;
  const char* separator = "";
  for (const Field& part : content.elements(kMaxEntries)) {
    if (part["type"].required().text() != "text") refuse(part["type"], "other than text");
    text.append(std::exchange(separator, "\n")).append(part["text"].required().text().value_or(""));
  }
  return text;
}

Field function_of(const Field& entry) {
  if (entry["type"].text() != "function") refuse(entry["type"], "other than function");
  return entry["function"].required();
}

Message read_message(const Field& field) {
  Message message{.role = field["role"].required().text().value_or(""),
                  .content = read_content(field["content"]),
                  .name = field["name"].text(),
                  .reasoning = field["reasoning"].text(),
                  .tool_call_id = field["tool_call_id"].text()};
  if (message.role != "assistant") field["content"].required();
  if (!message.reasoning) message.reasoning = field["reasoning_content"].text();
  for (const Field& call : field["tool_calls"].elements(kMaxEntries)) {
    const Field function = function_of(call);
    const Field arguments = function["arguments"];
    message.tool_calls.push_back(
        {.id = call["id"].text().value_or(""),
         .name = function["name"].required().text().value_or(""),
         .arguments =
             (arguments.is_text() ? arguments.text() : arguments.object_text()).value_or("")});
  }
  return message;
}

Tool read_tool(const Field& field) {
  const Field function = function_of(field);
  if (function["strict"].boolean() == true) refuse(function["strict"]);
  return {.name = function["name"].required().text().value_or(""),
          .description = function["description"].text(),
          .parameters = function["parameters"].object_text()};
}

Chat read_chat(const Field& body) {
  Chat chat{.parallel_tool_calls = body["parallel_tool_calls"].boolean().value_or(true),
            .chat_template_kwargs = body["chat_template_kwargs"].object_text(),
            .add_generation_prompt = body["add_generation_prompt"].boolean(),
            .continue_final_message = body["continue_final_message"].boolean().value_or(false)};
  for (const Field& message : body["messages"].required().elements(kMaxEntries)) {
    chat.messages.push_back(read_message(message));
  }
  for (const Field& tool : body["tools"].elements(kMaxEntries)) {
    chat.tools.push_back(read_tool(tool));
  }
  if (!body["tool_choice"].is_text()) refuse(body["tool_choice"], "other than auto or none");
  chat.tool_choice = body["tool_choice"].text();
  if (body["reasoning_effort"].present()) {
    body["reasoning_effort"].fail(
        "is not supported; a template's switches go in chat_template_kwargs");
  }
  return chat;
}

Prompt read_prompt(const Field& field) {
  if (field.is_array()) return field.integers();
  return field.required().text().value_or("");
}

// A string, ids, or an array of either.
std::vector<Prompt> read_prompts(const Field& field) {
  if (!field.is_array() || field.holds_numbers()) return {read_prompt(field)};
  std::vector<Prompt> prompts;
  for (const Field& element : field.elements(kMaxPrompts)) prompts.push_back(read_prompt(element));
  if (prompts.empty()) field.fail("is empty");
  return prompts;
}

std::map<int64_t, double> read_biases(const Field& field) {
  std::map<int64_t, double> biases;
  for (const auto& [key, value] : field.members(kMaxEntries)) {
    int64_t token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) value.fail("is not a token id");
    biases[token] = value.required().number().value_or(0);
  }
  return biases;
}

std::vector<std::string> read_stops(const Field& field) {
  if (field.is_text()) return {field.text().value_or("")};
  std::vector<std::string> stops;
  for (const Field& stop : field.elements(kMaxEntries)) {
    stops.push_back(stop.required().text().value_or(""));
  }
  return stops;
}

std::optional<int64_t> read_chat_logprobs(const Field& body) {
  const int64_t top = body["top_logprobs"].integer().value_or(0);
  if (top < 0 || top > kMaxTopLogprobs) body["top_logprobs"].fail("must be from 0 to 20");
  if (body["logprobs"].boolean() == true) return top;
  if (top != 0) body["top_logprobs"].fail("needs logprobs to be true");
  return std::nullopt;
}

GenerateInput read_input(Endpoint endpoint, const Field& body) {
  const Field newer_limit = body["max_completion_tokens"];
  return {.max_tokens = (newer_limit.present() ? newer_limit : body["max_tokens"]).integer(),
          .min_tokens = body["min_tokens"].integer(),
          .temperature = body["temperature"].number(),
          .top_p = body["top_p"].number(),
          .top_k = body["top_k"].integer(),
          .min_p = body["min_p"].number(),
          .seed = body["seed"].integer(),
          .n = body["n"].integer(),
          .presence_penalty = body["presence_penalty"].number(),
          .frequency_penalty = body["frequency_penalty"].number(),
          .repetition_penalty = body["repetition_penalty"].number(),
          .logit_bias = read_biases(body["logit_bias"]),
          .stop = read_stops(body["stop"]),
          .stop_token_ids = body["stop_token_ids"].integers(),
          .ignore_eos = body["ignore_eos"].boolean().value_or(false),
          .logprobs =
              endpoint == Endpoint::kChat ? read_chat_logprobs(body) : body["logprobs"].integer(),
          .echo = body["echo"].boolean().value_or(false),
          .add_special_tokens = body["add_special_tokens"].boolean().value_or(true),
          .request_id = body["request_id"].text(),
          .model = body["model"].text(),
          .priority = body["priority"].integer(),
          .ids_field = "prompt"};
}

template <typename Read>
auto read_body(std::string_view text, const Read& read)
    -> Result<std::invoke_result_t<Read, const Field&>> {
  const Result<Json> json = parse_json(text);
  if (!json.ok()) return json.status().within("the body");
  Status fault;
  auto request = read(Field(*json, fault).required());
  TAKT_RETURN_IF_ERROR(fault);
  return request;
}

}  // namespace

Result<CompletionRequest> read_completion_request(Endpoint endpoint, std::string_view body) {
  return read_body(body, [endpoint](const Field& fields) {
    refuse_missing_features(fields);
    const Field options = fields["stream_options"];
    return CompletionRequest{
        .endpoint = endpoint,
        .prompts = endpoint == Endpoint::kChat ? std::vector<Prompt>{read_chat(fields)}
                                               : read_prompts(fields["prompt"]),
        .input = read_input(endpoint, fields),
        .stream = fields["stream"].boolean().value_or(false),
        .include_usage = options["include_usage"].boolean().value_or(false),
        .continuous_usage = options["continuous_usage_stats"].boolean().value_or(false)};
  });
}

Result<TokenizeRequest> read_tokenize_request(std::string_view body) {
  return read_body(body, [](const Field& fields) {
    return TokenizeRequest{
        .model = fields["model"].text(),
        .prompt = fields["messages"].present()
                      ? Prompt(read_chat(fields))
                      : Prompt(fields["prompt"].required().text().value_or("")),
        .add_special_tokens = fields["add_special_tokens"].boolean().value_or(true)};
  });
}

Result<DetokenizeRequest> read_detokenize_request(std::string_view body) {
  return read_body(body, [](const Field& fields) {
    return DetokenizeRequest{
        .model = fields["model"].text(),
        .tokens = fields["tokens"].required().integers(),
        .skip_special_tokens = fields["skip_special_tokens"].boolean().value_or(false)};
  });
}

}  // namespace takt
