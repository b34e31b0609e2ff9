#include "routes.h"

#include <fmt/format.h>

#include <array>
#include <ctime>
#include <utility>

#include "exchange.h"
#include "requests.h"
#include "takt/core/quote.h"

namespace takt {
namespace {

constexpr std::string_view kText = "text/plain; charset=utf-8";
constexpr std::string_view kModelPrefix = "/v1/models/";

struct Context {
  const HttpRequest& request;
  std::string_view path;
  Service& service;
  const std::shared_ptr<Outbox>& outbox;
  Caller caller;

  void refuse(const Status& status) const {
    outbox->reply(error_reply(status, service.retry_after()));
  }
};

void metrics(const Context& context) {
  context.outbox->reply({.body = context.service.render_metrics(),
                         .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

void answer_probe(const Context& context, bool passes, const char* word) {
  context.outbox->reply({.status = passes ? 200 : 503,
                         .body = (passes ? word : context.service.readiness().message()) + "\n",
                         .content_type = kText});
}

void ready(const Context& context) {
  answer_probe(context, context.service.readiness().ok(), "ready");
}

void live(const Context& context) {
  answer_probe(context, context.service.state() != Service::State::kFailed, "live");
}

void models(const Context& context) {
  const Result<const ServedModel*> found = context.service.model();
  if (!found.ok()) return context.refuse(found.status());
  const ServedModel& model = **found;
  static const std::time_t created = std::time(nullptr);
  const std::string entry =
      fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"takt","root":{},)"
                  R"("max_model_len":{},"simulated":{}}})",
                  json_string(model.name), created, json_string(model.source), model.max_model_len,
                  model.device == "sim");
  if (!context.path.starts_with(kModelPrefix)) {
    return context.outbox->reply({.body = R"({"object":"list","data":[)" + entry + "]}"});
  }
  // Clients escape the slash in "owner/name".
  std::string name(context.path.substr(kModelPrefix.size()));
  for (size_t at = 0; (at = name.find("%2F", at)) != std::string::npos;) name.replace(at, 3, "/");
  if (const Status known = context.service.check_model(name); !known.ok()) {
    return context.refuse(known);
  }
  context.outbox->reply({.body = entry});
}

void generate(const Context& context, Endpoint endpoint) {
  Result<CompletionRequest> read = read_completion_request(endpoint, context.request.body);
  if (read.ok()) {
    if (!read->input.request_id) read->input.request_id = context.request.request_id;
    read->input.caller = context.caller;
    read->input.traceparent = context.request.traceparent;
  }
  const Status status = read.ok()
                            ? context.service.check_batch(read->input, std::ssize(read->prompts))
                            : read.status();
  if (!status.ok()) {
    context.service.count_refused(status, context.request.arrived_at);
    return context.refuse(status);
  }
  read->input.arrived_at = context.request.arrived_at;
  start_exchange(*std::move(read), context.service, context.outbox);
}

void completions(const Context& context) { generate(context, Endpoint::kCompletions); }

void chat(const Context& context) { generate(context, Endpoint::kChat); }

void tokenize(const Context& context) {
  Result<TokenizeRequest> read = read_tokenize_request(context.request.body);
  const Status status = read.ok() ? context.service.check_model(read->model) : read.status();
  if (!status.ok()) return context.refuse(status);
  Service& service = context.service;
  service.tokenize(
      std::move(read->prompt), read->add_special_tokens,
      [&service, outbox = context.outbox](const Result<std::vector<TokenId>>& tokens) {
        if (!tokens.ok()) return outbox->reply(error_reply(tokens.status(), service.retry_after()));
        outbox->reply({.body = fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})",
                                           tokens->size(), (*service.model())->max_model_len,
                                           fmt::join(*tokens, ","))});
      });
}

void detokenize(const Context& context) {
  Result<DetokenizeRequest> read = read_detokenize_request(context.request.body);
  const Status status = read.ok() ? context.service.check_model(read->model) : read.status();
  if (!status.ok()) return context.refuse(status);
  Service& service = context.service;
  service.detokenize(
      std::move(read->tokens), read->skip_special_tokens,
      [&service, outbox = context.outbox](const Result<std::string>& text) {
        outbox->reply(text.ok() ? HttpReply{.body = R"({"prompt":)" + json_string(*text) + "}"}
                                : error_reply(text.status(), service.retry_after()));
      });
}

void recent_requests(const Context& context) {
  Service& service = context.service;
  service.describe_requests([&service, outbox = context.outbox](Result<std::string> json) {
    outbox->reply(json.ok() ? HttpReply{.body = *std::move(json)}
                            : error_reply(json.status(), service.retry_after()));
  });
}

enum class Audience : uint8_t { kProbes, kClients, kAdmin };

struct Route {
  std::string_view method;
  std::string_view path;
  void (*answer)(const Context&);
  Audience audience = Audience::kClients;
};

constexpr std::array kRoutes = {
    Route{"POST", "/v1/completions", completions},
    Route{"POST", "/v1/chat/completions", chat},
    Route{"GET", "/v1/models", models},
    Route{"POST", "/tokenize", tokenize},
    Route{"POST", "/detokenize", detokenize},
    Route{"GET", "/health", ready, Audience::kProbes},
    Route{"GET", "/health/live", live, Audience::kProbes},
    Route{"GET", "/metrics", metrics, Audience::kProbes},
    Route{"GET", "/debug/requests", recent_requests, Audience::kAdmin},
};

Status authenticate(Audience audience, Context& context) {
  const Access& access = context.service.access();
  if (audience == Audience::kAdmin) return access.check_admin(context.request.authorization);
  TAKT_ASSIGN_OR_RETURN(context.caller, access.identify(context.request.authorization));
  return {};
}

void answer(const Route& route, Context context) {
  if (context.request.method != route.method) {
    HttpReply reply = error_reply(405, fmt::format("{} takes {}", route.path, route.method));
    reply.headers = fmt::format("Allow: {}\r\n", route.method);
    return context.outbox->reply(std::move(reply));
  }
  // Probes are answered however busy the server is, or it would be restarted for being so.
  if (route.audience == Audience::kProbes) return route.answer(context);
  const Status known = authenticate(route.audience, context);
  const Status& refusal = known.ok() ? context.request.refusal : known;
  if (refusal.ok()) return route.answer(context);

  if (route.path.ends_with("completions")) {
    context.service.count_refused(refusal, context.request.arrived_at);
  }
  if (refusal.code() != StatusCode::kInvalidArgument) return context.refuse(refusal);
  context.outbox->reply(error_reply(known.ok() ? 413 : 401, refusal.message()));
}

}  // namespace

void route(const HttpRequest& request, Service& service, const std::shared_ptr<Outbox>& outbox) {
  const std::string_view path =
      std::string_view(request.target).substr(0, request.target.find('?'));
  const std::string_view key = path.starts_with(kModelPrefix) ? "/v1/models" : path;
  for (const Route& route : kRoutes) {
    if (route.path == key) {
      return answer(route,
                    {.request = request, .path = path, .service = service, .outbox = outbox});
    }
  }
  std::string known;
  for (const Route& route : kRoutes) known.append(known.empty() ? "" : ", ").append(route.path);
  outbox->reply(error_reply(404, quote(path) + " is not a route; there are " + known));
}

}  // namespace takt
