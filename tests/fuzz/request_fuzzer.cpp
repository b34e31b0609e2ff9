// The input is an HTTP body. It is read as every kind of request, and then validated.

#include <nlohmann/json.hpp>

#include "fuzz.h"
#include "src/http/reply.h"
#include "src/http/requests.h"
#include "takt/service/json.h"
#include "takt/service/validate.h"
#include "takt/text/utf8.h"

namespace takt {
namespace {

std::unique_ptr<ChatTemplate> load_template() {
  const ScratchFolder folder;
  folder.write("chat_template.jinja",
               "<tool_call>{{ tools | tojson }}</tool_call>{{ messages | tojson }}{{ extra }}");
  return *ChatTemplate::load(folder.path(), std::nullopt);
}

const ServedModel& served_model() {
  static const std::unique_ptr<Tokenizer> tokenizer = Tokenizer::bytes();
  static const std::unique_ptr<ChatTemplate> chat_template = load_template();
  static const ServedModel model{.name = "m",
                                 .tokenizer = tokenizer.get(),
                                 .chat_template = chat_template.get(),
                                 .vocabulary_size = 256,
                                 .max_model_len = 2000,
                                 .max_output_tokens = 16,
                                 .eos_tokens = {0}};
  return model;
}

// Whatever a refusal quotes, the client gets JSON.
void check_refusal(const Status& status) {
  if (status.ok()) return;
  TAKT_CHECK(status.code() == StatusCode::kInvalidArgument ||
             status.code() == StatusCode::kNotFound);
  TAKT_CHECK(is_valid_utf8(status.message()));
  const Json reply = *parse_json(error_reply(status, {}).body);
  TAKT_CHECK(reply.at("error").at("message") == status.message());
}

// What the engine takes on trust.
void check_accepted(const Request& request, const ServedModel& model) {
  const auto known = [&](TokenId token) { return token >= 0 && token < model.vocabulary_size; };
  TAKT_CHECK(!request.prompt.empty() && std::ranges::all_of(request.prompt, known));
  TAKT_CHECK(std::ranges::all_of(request.stop_tokens, known));
  TAKT_CHECK(std::ranges::all_of(request.logit_bias, known, &LogitBias::token));
  TAKT_CHECK(request.max_tokens >= std::max(request.min_tokens, 1));
  TAKT_CHECK(std::ssize(request.prompt) + request.max_tokens - 1 <= model.max_model_len);
  const Sampling& sampling = request.sampling;
  TAKT_CHECK(sampling.temperature == 0 || sampling.temperature >= kMinTemperature);
  TAKT_CHECK(sampling.top_p > 0 && known(sampling.top_k) && sampling.logprobs <= kMaxTopLogprobs);
}

void check_completion(Endpoint endpoint, std::string_view body) {
  Result<CompletionRequest> request = read_completion_request(endpoint, body);
  check_refusal(request.status());
  if (!request.ok()) return;
  request->input.prompt = request->prompts.at(0);
  const Result<ValidRequest> valid = validate(request->input, served_model(), 0);
  check_refusal(valid.status());
  if (valid.ok()) check_accepted(valid->request, served_model());
}

}  // namespace

void fuzz(std::string_view input) {
  const Result<Json> parsed = parse_json(input);
  check_refusal(parsed.status());
  if (!parsed.ok()) return;
  TAKT_CHECK(*parsed == Json::parse(input));

  check_completion(Endpoint::kCompletions, input);
  check_completion(Endpoint::kChat, input);
  check_refusal(read_tokenize_request(input).status());
  check_refusal(read_detokenize_request(input).status());
}

}  // namespace takt
