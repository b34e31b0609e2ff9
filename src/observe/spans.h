#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "takt/observe/record.h"

namespace takt {

// W3C Trace Context's header. The ids are in hexadecimal.
struct TraceParent {
  std::string trace_id;
  std::string span_id;
  bool sampled = false;
};

std::optional<TraceParent> parse_traceparent(std::string_view header);

// A request that has ended, and its place in a trace.
struct TracedRequest {
  std::shared_ptr<const RequestRecord> record;
  std::string parent_span_id;  // empty if the trace starts here
  uint64_t seed = 0;           // of its spans' ids
};

struct TraceResource {
  std::string service_name;
  std::string model_name;
  bool simulated = false;
};

// A stretch of a request: tokenize, queue, prefill or decode.
struct Phase {
  std::string_view name;
  Duration begin{};  // from arrival
  Parts parts;
};

// Those that it reached, in order and without holes.
std::vector<Phase> phases_of(const Account& account);

// One for the request and one for each phase.
int64_t count_spans(const RequestRecord& request);

// An ExportTraceServiceRequest in OTLP's JSON encoding.
std::string to_otlp_json(std::span<const TracedRequest> requests, const TraceResource& resource);

}  // namespace takt
