#include "spans.h"

#include <fmt/core.h>

#include "json_text.h"
#include "takt/core/sampling.h"
#include "takt/core/version.h"

namespace takt {
namespace {

constexpr int kInternalSpan = 1;
constexpr int kServerSpan = 2;
constexpr int kStatusError = 2;

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_id(std::string_view text) {
  return is_hex(text) && text.find_first_not_of('0') != std::string_view::npos;
}

class Attributes {
 public:
  // An empty text is left out.
  Attributes& text(std::string_view key, std::string_view value) {
    return value.empty() ? *this : add(key, "stringValue", json_quote(value));
  }
  // Protobuf's JSON has 64-bit integers as strings.
  Attributes& integer(std::string_view key, int64_t value) {
    return add(key, "intValue", fmt::format("\"{}\"", value));
  }
  Attributes& flag(std::string_view key, bool value) {
    return add(key, "boolValue", value ? "true" : "false");
  }
  Attributes& milliseconds(std::string_view key, Duration value) {
    return add(key, "doubleValue", fmt::format("{}", to_milliseconds(value)));
  }
  Attributes& parts(const Parts& parts) {
    for (const Cause cause : kCauses) {
      if (parts[cause] == Duration::zero()) continue;
      milliseconds(fmt::format("takt.parts.{}_ms", cause_name(cause)), parts[cause]);
    }
    return *this;
  }

  const std::string& json() const { return json_; }

 private:
  Attributes& add(std::string_view key, std::string_view type, std::string_view value) {
    append_item(json_, fmt::format(R"({{"key":"{}","value":{{"{}":{}}}}})", key, type, value));
    return *this;
  }

  std::string json_;
};

// By OpenTelemetry's conventions for servers, the client's own faults are not errors.
bool is_error(const RequestRecord& request) {
  return request.outcome == Outcome::kRejected || request.outcome == Outcome::kTimedOut ||
         request.outcome == Outcome::kFailed;
}

Attributes describe(const RequestRecord& request, const TraceResource& resource) {
  const Account& account = request.account;
  Attributes all;
  all.text("gen_ai.request.model", resource.model_name)
      .text("gen_ai.response.id", request.request_id)
      .integer("gen_ai.request.max_tokens", request.max_tokens)
      .integer("gen_ai.request.choice.count", request.answers)
      .integer("gen_ai.usage.input_tokens", request.prompt_tokens)
      .integer("gen_ai.usage.output_tokens", account.tokens)
      .text("error.type", is_error(request) ? request.state() : "")
      .text("takt.outcome", request.state())
      .text("takt.tenant", request.tenant)
      .integer("takt.priority", request.priority)
      .integer("takt.cached_tokens", request.cached_tokens)
      .integer("takt.preemptions", account.preemptions)
      .parts(account.whole);
  if (account.tokens > 0) all.milliseconds("takt.ttft_ms", account.first_token.total());
  if (account.tpot) all.milliseconds("takt.tpot_ms", *account.tpot);
  if (account.worst_gap.total() > Duration::zero()) {
    all.milliseconds("takt.max_gap_ms", account.worst_gap.total())
        .text("takt.max_gap_cause", cause_name(account.worst_gap.largest()));
  }
  for (const Miss& miss : request.misses) {
    all.text(fmt::format("takt.missed.{}", target_name(miss.target)), cause_name(miss.cause));
  }
  return all;
}

void append_spans(const TracedRequest& traced, const TraceResource& resource,
                  const WallClock& clock, std::string& spans) {
  const RequestRecord& request = *traced.record;
  uint64_t state = traced.seed;
  // Returns the new span's id.
  const auto add = [&](const Phase& phase, std::string_view parent, int kind,
                       const Attributes& attributes, std::string_view status) {
    std::string id = fmt::format("{:016x}", mix_bits(state += kGoldenGamma) | 1);
    const TimePoint begin = request.arrived_at + phase.begin;
    append_item(spans, fmt::format(R"({{"traceId":"{}","spanId":"{}","parentSpanId":"{}",)"
                                   R"("name":"{}","kind":{},"startTimeUnixNano":"{}",)"
                                   R"("endTimeUnixNano":"{}","attributes":[{}],"status":{{{}}}}})",
                                   request.trace_id, id, parent, phase.name, kind,
                                   clock.unix_nanoseconds(begin),
                                   clock.unix_nanoseconds(begin + phase.parts.total()),
                                   attributes.json(), status));
    return id;
  };
  const std::string status =
      is_error(request)
          ? fmt::format(R"("code":{},"message":{})", kStatusError, json_quote(request.error))
          : "";
  const std::string root =
      add({.name = "generate", .parts = request.account.whole}, traced.parent_span_id, kServerSpan,
          describe(request, resource), status);
  for (const Phase& phase : phases_of(request.account)) {
    add(phase, root, kInternalSpan, Attributes().parts(phase.parts), "");
  }
}

}  // namespace

// "00-" 32 digits "-" 16 digits "-" 2 digits. A later version may go on after another dash.
std::optional<TraceParent> parse_traceparent(std::string_view header) {
  constexpr size_t kLength = 55;
  if (header.size() < kLength || header[2] != '-' || header[35] != '-' || header[52] != '-') {
    return std::nullopt;
  }
  const std::string_view version = header.substr(0, 2);
  const std::string_view trace_id = header.substr(3, 32);
  const std::string_view span_id = header.substr(36, 16);
  const std::string_view flags = header.substr(53, 2);
  const bool ends = header.size() == kLength || (version != "00" && header[kLength] == '-');
  if (!ends || !is_hex(version) || version == "ff" || !is_id(trace_id) || !is_id(span_id) ||
      !is_hex(flags)) {
    return std::nullopt;
  }
  return TraceParent{.trace_id = std::string(trace_id),
                     .span_id = std::string(span_id),
                     .sampled = (std::stoi(std::string(flags), nullptr, 16) & 1) != 0};
}

std::vector<Phase> phases_of(const Account& account) {
  std::vector<Phase> phases;
  Parts spent;
  const auto reach = [&](std::string_view name, const Parts& until) {
    Parts parts = until;
    parts -= spent;
    if (parts.total() > Duration::zero()) phases.push_back({name, spent.total(), parts});
    spent = until;
  };
  Parts early;
  early[Cause::kTokenize] = account.whole[Cause::kTokenize];
  reach("tokenize", early);
  early[Cause::kTransfer] = account.whole[Cause::kTransfer];
  reach("transfer", early);
  for (const Cause cause : {Cause::kQueueSlots, Cause::kQueueMemory, Cause::kQueueBehind}) {
    early[cause] = account.whole[cause];
  }
  reach("queue", early);
  reach("prefill", account.first_token);
  reach("decode", account.whole);
  return phases;
}

int64_t count_spans(const RequestRecord& request) {
  return 1 + std::ssize(phases_of(request.account));
}

std::string to_otlp_json(std::span<const TracedRequest> requests, const TraceResource& resource) {
  const WallClock clock;
  std::string spans;
  for (const TracedRequest& request : requests) append_spans(request, resource, clock, spans);
  Attributes attributes;
  attributes.text("service.name", resource.service_name)
      .text("service.version", version())
      .flag("takt.simulated", resource.simulated);
  return fmt::format(R"({{"resourceSpans":[{{"resource":{{"attributes":[{}]}},)"
                     R"("scopeSpans":[{{"scope":{{"name":"takt"}},"spans":[{}]}}]}}]}})",
                     attributes.json(), spans);
}

}  // namespace takt
