#include "takt/http/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>

#include "takt/core/quote.h"
#include "takt/service/json.h"

namespace takt {
namespace {

constexpr size_t kMaxReplyBytes = size_t{256} << 20;

struct Transfer {
  std::string path;
  std::string body;  // empty for a GET
  TimePoint deadline = kNever;
  // Sees all of a successful reply that it has not yet erased.
  std::function<Status(std::string& received)> on_data;

  CURL* easy = nullptr;
  std::string received;
  Status fault;

  long status() const {
    long code = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  static size_t receive(char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.received.append(data, size);
    if (transfer.received.size() > kMaxReplyBytes) {
      transfer.fault = internal_error("the server's reply is over 256 MiB");
    } else if (transfer.on_data && transfer.status() == 200) {
      transfer.fault = transfer.on_data(transfer.received);
    }
    return transfer.fault.ok() ? size : 0;
  }
};

// Null when it is absent.
const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }

int32_t count_of(const Json& value) { return value.is_number_integer() ? value.get<int32_t>() : 0; }

std::optional<Duration> milliseconds_of(const Json& value) {
  if (!value.is_number()) return std::nullopt;
  const double count = std::clamp(value.get<double>(), 0.0, 1e12);
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double, std::milli>(count));
}

Status refusal(long status, const std::string& body) {
  const Result<Json> json = parse_json(body);
  std::string message = json.ok() ? text_of(member(member(*json, "error"), "message")) : "";
  std::erase_if(message, [](unsigned char c) { return c < 0x20; });
  if (message.empty()) message = "HTTP " + std::to_string(status) + " " + quote(body);
  if (status == 400 || status == 413) return invalid_argument(message);
  if (status == 404) return not_found(message);
  if (status == 429) return resource_exhausted(message);
  return status == 503 ? unavailable(message) : internal_error(message);
}

Result<std::string> base_url(const ServerEndpoint& endpoint) {
  TAKT_ASSIGN_OR_RETURN(ServerUrl url, parse_url(endpoint.url));
  if (url.grpc) return invalid_argument("--url must start with http:// or https://");
  if (endpoint.ca_cert) {
    if (!url.tls) return invalid_argument("--ca-cert needs a --url that starts with https://");
    TAKT_RETURN_IF_ERROR(read_pem("--ca-cert", *endpoint.ca_cert).status());
  }
  if (url.path.ends_with("/v1")) url.path.resize(url.path.size() - 3);
  return (url.tls ? "https://" : "http://") + url.authority() + url.path;
}

Status perform(const ServerEndpoint& endpoint, Transfer& transfer) {
  TAKT_ASSIGN_OR_RETURN(const std::string base, base_url(endpoint));
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  const std::unique_ptr<CURL, void (*)(CURL*)> owned(curl_easy_init(), curl_easy_cleanup);
  CURL* easy = transfer.easy = owned.get();
  TAKT_CHECK(easy != nullptr);
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(easy, CURLOPT_URL, (base + transfer.path).c_str());
  // A proxy set for downloads would otherwise take calls to a server on this machine too.
  curl_easy_setopt(easy, CURLOPT_PROXY, "");
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, 20L);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, &Transfer::receive);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &transfer);
  if (!transfer.body.empty()) {
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, transfer.body.c_str());
  }
  if (transfer.deadline != kNever) {
    const auto left = static_cast<long>(to_milliseconds(transfer.deadline - Clock::now()));
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, std::max(left, 1L));
  }
  if (endpoint.api_key) {
    curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, endpoint.api_key->c_str());
  }
  if (endpoint.ca_cert) {
    curl_easy_setopt(easy, CURLOPT_CAINFO, endpoint.ca_cert->c_str());
    curl_easy_setopt(easy, CURLOPT_CAPATH, nullptr);
  }

  const CURLcode code = curl_easy_perform(easy);
  TAKT_RETURN_IF_ERROR(transfer.fault);
  if (code == CURLE_OPERATION_TIMEDOUT) return deadline_exceeded(detail.data());
  if (code != CURLE_OK)
    return unavailable(detail[0] != 0 ? detail.data() : curl_easy_strerror(code));
  return transfer.status() == 200 ? Status() : refusal(transfer.status(), transfer.received);
}

// Leaves out what no command sends.
std::string request_body(const GenerateInput& input) {
  Json body = {{"stream", true}, {"stop", input.stop}, {"ignore_eos", input.ignore_eos}};
  body["stream_options"] = {{"include_usage", true}, {"continuous_usage_stats", true}};
  if (const auto* text = std::get_if<std::string>(&input.prompt)) body["prompt"] = *text;
  if (const auto* chat = std::get_if<Chat>(&input.prompt)) {
    for (const Message& message : chat->messages) {
      body["messages"].push_back({{"role", message.role}, {"content", message.content}});
    }
  }
  const auto set = [&body](const char* name, const auto& value) {
    if (value) body[name] = *value;
  };
  set("max_tokens", input.max_tokens);
  set("min_tokens", input.min_tokens);
  set("temperature", input.temperature);
  set("top_p", input.top_p);
  set("top_k", input.top_k);
  set("min_p", input.min_p);
  set("seed", input.seed);
  set("presence_penalty", input.presence_penalty);
  set("frequency_penalty", input.frequency_penalty);
  set("repetition_penalty", input.repetition_penalty);
  set("priority", input.priority);
  return body.dump();
}

Timing read_timing(const Json& timing) {
  const auto part = [&](const char* key) {
    return milliseconds_of(member(timing, key)).value_or(Duration::zero());
  };
  Timing read;
  read.tokenize = part("tokenize_ms");
  read.queue = part("queue_ms");
  read.prefill = part("prefill_ms");
  read.ttft = part("ttft_ms");
  read.e2e = part("e2e_ms");
  read.tpot = milliseconds_of(member(timing, "tpot_ms"));
  read.max_gap = milliseconds_of(member(timing, "max_gap_ms"));
  return read;
}

Delta read_delta(const Json& chunk, const Json& choice) {
  const Json& message = member(choice, "delta");
  Delta delta{.text = text_of(member(choice, "text")) + text_of(member(message, "content")),
              .reasoning = text_of(member(message, "reasoning"))};
  const std::string reason = text_of(member(choice, "finish_reason"));
  if (reason.empty()) return delta;
  delta.finish = Finish{.reason = reason == "length" ? FinishReason::kLength : FinishReason::kStop,
                        .timing = read_timing(member(chunk, "timing"))};
  const Json& usage = member(chunk, "usage");
  delta.usage = {
      .prompt_tokens = count_of(member(usage, "prompt_tokens")),
      .completion_tokens = count_of(member(usage, "completion_tokens")),
      .cached_tokens = count_of(member(member(usage, "prompt_tokens_details"), "cached_tokens"))};
  return delta;
}

Status read_event(std::string_view line, const std::function<bool(const Delta&)>& on_delta) {
  constexpr std::string_view kData = "data: ";
  if (!line.starts_with(kData) || line.starts_with("data: [DONE]")) return {};
  line.remove_prefix(kData.size());
  const Result<Json> chunk = parse_json(line);
  if (!chunk.ok() || chunk->contains("error")) return refusal(200, std::string(line));
  for (const Json& choice : member(*chunk, "choices")) {
    if (!on_delta(read_delta(*chunk, choice))) return cancelled("the client cancelled");
  }
  return {};
}

}  // namespace

Result<std::string> http_get(const ServerEndpoint& endpoint, std::string_view path) {
  Transfer transfer{.path = std::string(path), .deadline = Clock::now() + std::chrono::minutes(1)};
  TAKT_RETURN_IF_ERROR(perform(endpoint, transfer));
  return std::move(transfer.received);
}

Status generate_over_http(const ServerEndpoint& endpoint, const GenerateInput& input,
                          const std::function<bool(const Delta&)>& on_delta) {
  const auto read_lines = [&on_delta](std::string& received) -> Status {
    for (size_t end = 0; (end = received.find('\n')) != std::string::npos;) {
      TAKT_RETURN_IF_ERROR(read_event(std::string_view(received).substr(0, end), on_delta));
      received.erase(0, end + 1);
    }
    return {};
  };
  const bool chat = std::holds_alternative<Chat>(input.prompt);
  Transfer transfer{.path = chat ? "/v1/chat/completions" : "/v1/completions",
                    .body = request_body(input),
                    .deadline = input.deadline,
                    .on_data = read_lines};
  return perform(endpoint, transfer);
}

}  // namespace takt
