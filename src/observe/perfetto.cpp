#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnosis.h"
#include "json_text.h"
#include "spans.h"
#include "takt/observe/explain.h"

namespace takt {
namespace {

constexpr int kEngine = 1;
constexpr int kRequests = 2;

// The format's processes hold the engine and the requests, and its threads are their rows.
class TraceEvents {
 public:
  explicit TraceEvents(TimePoint origin) : origin_(origin) {}

  void name(const char* what, int process, int row, std::string_view name) {
    append_item(
        json_,
        fmt::format(R"({{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":{}}}}})", what,
                    process, row, json_quote(name)));
  }

  void slice(int process, int row, std::string_view name, Period period, std::string_view args) {
    append_item(
        json_, fmt::format(R"({{"ph":"X","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{}}})",
                           json_quote(name), process, row, microseconds(period.begin - origin_),
                           microseconds(period.end - period.begin), args));
  }

  void counter(std::string_view name, TimePoint at, double value) {
    append_item(json_,
                fmt::format(R"({{"ph":"C","name":"{}","pid":{},"ts":{},"args":{{"value":{}}}}})",
                            name, kEngine, microseconds(at - origin_), value));
  }

  std::string json() const {
    return R"({"otherData":{"takt_timeline":1},"displayTimeUnit":"ms","traceEvents":[)" + json_ +
           "]}\n";
  }

 private:
  // To the nanosecond, or rounding would break the nesting of slices.
  static std::string microseconds(Duration time) {
    return fmt::format("{:.3f}", to_milliseconds(time) * 1000);
  }

  TimePoint origin_;
  std::string json_;
};

std::string_view step_name(const StepRecord& step) {
  if (step.decode_tokens == 0) return "prefill";
  return step.decode_tokens == step.tokens ? "decode" : "prefill + decode";
}

void add_steps(const std::vector<StepRecord>& steps, TraceEvents& events) {
  events.name("thread", kEngine, kEngine, "steps");
  TimePoint free_at = TimePoint::min();
  for (const StepRecord& step : steps) {
    // The record rounds each start, so a step may seem to begin within the one before.
    const TimePoint begin = std::max(step.started_at, free_at);
    free_at = std::max(step.finished_at, begin);
    events.slice(kEngine, kEngine, step_name(step), {begin, free_at},
                 fmt::format(R"({{"prefill_tokens":{},"decode_tokens":{},"predicted_ms":{},)"
                             R"("queue_held_by":"{}"}})",
                             step.tokens - step.decode_tokens, step.decode_tokens,
                             to_milliseconds(step.predicted), block_name(step.block)));
    events.counter("running", begin, step.sequences);
    events.counter("waiting", begin, step.waiting);
    events.counter("KV cache usage", begin, step.kv_cache_usage);
  }
}

void add_request(const RequestRecord& request, int row, TraceEvents& events) {
  events.slice(
      kRequests, row, request.request_id, {request.arrived_at, request.ended_at()},
      fmt::format(R"({{"outcome":"{}","tenant":{},"prompt_tokens":{},"cached_tokens":{},)"
                  R"("output_tokens":{},"parts":{}}})",
                  request.state(), json_quote(request.tenant), request.prompt_tokens,
                  request.cached_tokens, request.account.tokens, to_json(request.account.whole)));
  for (const Phase& phase : phases_of(request.account)) {
    const TimePoint begin = request.arrived_at + phase.begin;
    // Perfetto colours a slice by its name, so a wait shows its cause at a glance.
    const std::string_view name =
        phase.name == "queue" ? cause_name(phase.parts.largest()) : phase.name;
    events.slice(kRequests, row, name, {begin, begin + phase.parts.total()}, to_json(phase.parts));
  }
  if (const Wait gap = worst_gap_wait(request); gap.length() > Duration::zero()) {
    events.slice(kRequests, row, fmt::format("worst gap: {}", cause_name(gap.parts.largest())),
                 gap.period(), to_json(gap.parts));
  }
}

// Each request takes the first row that is free at its arrival.
void add_requests(const std::vector<const RequestRecord*>& requests, TraceEvents& events) {
  constexpr int kFirstRow = 10;  // clear of the processes' own numbers
  std::set<std::pair<TimePoint, int>> busy;
  std::set<int> idle;
  for (const RequestRecord* request : requests) {
    for (; !busy.empty() && busy.begin()->first < request->arrived_at; busy.erase(busy.begin())) {
      idle.insert(busy.begin()->second);
    }
    if (idle.empty()) {
      const int row = kFirstRow + static_cast<int>(busy.size());
      events.name("thread", kRequests, row, "row");
      idle.insert(row);
    }
    const int row = idle.extract(idle.begin()).value();
    busy.emplace(request->ended_at(), row);
    add_request(*request, row, events);
  }
}

}  // namespace

std::string to_perfetto_json(const Snapshot& snapshot, Period period) {
  TimePoint origin = snapshot.taken_at;
  std::vector<const RequestRecord*> requests;
  for (const auto& request : snapshot.requests) {
    if (request->arrived_at > period.end || request->ended_at() < period.begin) continue;
    requests.push_back(request.get());
    origin = std::min(origin, request->arrived_at);
  }
  std::ranges::stable_sort(requests, {}, &RequestRecord::arrived_at);
  std::vector<StepRecord> steps;
  for (const StepRecord& step : snapshot.steps) {
    if (step.started_at > period.end || step.finished_at < period.begin) continue;
    steps.push_back(step);
    origin = std::min(origin, step.started_at);
  }

  TraceEvents events(origin);
  events.name("process", kEngine, kEngine, snapshot.simulated ? "Engine (simulated)" : "Engine");
  events.name("process", kRequests, kRequests, "Requests");
  add_steps(steps, events);
  add_requests(requests, events);
  return events.json();
}

}  // namespace takt
