#include "takt/observe/observer.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <random>
#include <utility>

#include "collector.h"
#include "json_text.h"
#include "log_file.h"
#include "outlet.h"
#include "spans.h"

namespace takt {
namespace {

using Record = std::shared_ptr<const RequestRecord>;

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

// An output that keeps failing is logged once a minute.
class Complaint {
 public:
  void raise(const Status& status) {
    if (Clock::now() < quiet_until_) return;
    quiet_until_ = Clock::now() + std::chrono::minutes(1);
    spdlog::warn("{}", status.message());
  }

 private:
  TimePoint quiet_until_;
};

Outlet<Record>::Write log_writer(std::shared_ptr<LogFile> file, Metrics& metrics) {
  // One WallClock for the whole log: the intervals between arrivals, which a replay uses, then stay
  // true when the system's clock is set.
  return [file = std::move(file), &metrics, clock = WallClock(), complaint = Complaint()](
             std::span<const Record> records, const Patience& patience) mutable {
    std::string lines;
    for (const Record& record : records) lines.append(to_json(*record, clock)).push_back('\n');
    std::string_view left = lines;
    if (const Status status = file->append(left, patience); !status.ok()) {
      complaint.raise(status);
      metrics.log_lines_dropped(std::ranges::count(left, '\n'));
    }
  };
}

Outlet<TracedRequest>::Write span_writer(Collector collector, TraceResource resource,
                                         Metrics& metrics) {
  return [collector = std::move(collector), resource = std::move(resource), &metrics,
          complaint = Complaint()](std::span<const TracedRequest> requests,
                                   const Patience& patience) mutable {
    const Status status = collector.send(to_otlp_json(requests, resource), patience);
    if (status.ok()) return;
    complaint.raise(status);
    for (const TracedRequest& lost : requests) metrics.spans_dropped(count_spans(*lost.record));
  };
}

template <typename Item>
void keep(std::deque<Item>& kept, Item item, size_t limit) {
  if (kept.size() == limit) kept.pop_front();
  kept.push_back(std::move(item));
}

std::mt19937_64 seeded_generator() {
  std::random_device device;
  std::seed_seq seed{device(), device(), device(), device()};
  return std::mt19937_64(seed);
}

}  // namespace

struct Observer::State {
  Metrics& metrics;
  ObserveConfig config;
  std::mt19937_64 random = seeded_generator();
  std::deque<Record> requests;
  std::deque<StepRecord> steps;
  std::optional<Outlet<Record>> log;
  std::optional<Outlet<TracedRequest>> traces;
};

Observer::Observer(Metrics& metrics) : state_(std::make_unique<State>(metrics)) {}

Observer::~Observer() = default;

Status Observer::open(const ObserveConfig& config) {
  state_->config = config;
  state_->metrics.describe_device(config.simulated);
  if (config.otlp_traces_endpoint) {
    TAKT_ASSIGN_OR_RETURN(
        Collector collector,
        Collector::at(*config.otlp_traces_endpoint, variable("OTEL_EXPORTER_OTLP_HEADERS", "")));
    TraceResource resource{.service_name = variable("OTEL_SERVICE_NAME", "takt"),
                           .model_name = config.model_name,
                           .simulated = config.simulated};
    state_->traces.emplace(span_writer(std::move(collector), std::move(resource), state_->metrics));
  }
  if (config.request_log) {
    auto file = std::make_shared<LogFile>(*config.request_log);
    TAKT_RETURN_IF_ERROR(file->open());
    state_->log.emplace(log_writer(std::move(file), state_->metrics));
  }
  return {};
}

void Observer::add(RequestRecord request, std::string_view traceparent) {
  State& state = *state_;
  std::optional<TraceParent> parent = parse_traceparent(traceparent);
  if (!parent && state.traces) {
    parent = TraceParent{.trace_id = fmt::format("{:016x}{:016x}", state.random(), state.random()),
                         .sampled = true};
  }
  if (parent) request.trace_id = parent->trace_id;

  Record record = std::make_shared<RequestRecord>(std::move(request));
  if (state.log && !state.log->push(record)) state.metrics.log_lines_dropped(1);
  if (state.traces && parent->sampled &&
      !state.traces->push({record, parent->span_id, state.random()})) {
    state.metrics.spans_dropped(count_spans(*record));
  }
  keep(state.requests, std::move(record), kRequestsKept);
}

void Observer::add(const StepRecord& step) { keep(state_->steps, step, kStepsKept); }

Snapshot Observer::snapshot() const {
  const State& state = *state_;
  return {.taken_at = Clock::now(),
          .model_name = state.config.model_name,
          .simulated = state.config.simulated,
          .limits = state.metrics.limits(),
          .kv_cache_tokens = state.metrics.kv_cache_tokens(),
          .requests = {state.requests.begin(), state.requests.end()},
          .steps = {state.steps.begin(), state.steps.end()}};
}

}  // namespace takt
