#include "takt/plan/replay.h"

#include <algorithm>
#include <queue>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "takt/backend/sim/sim_backend.h"
#include "takt/engine/pipeline.h"

namespace takt::plan {
namespace {

using report::Outcome;
using report::Record;

constexpr TimePoint kStart = TimePoint() + std::chrono::hours(1);
constexpr TimePoint kEndOfTime = kStart + (100 * workload::kMaxSpan);

// Filler repeats, so every guess at it would be right.
EngineConfig engine_of(const Replica& replica) {
  EngineConfig engine = replica.engine;
  if (replica.seed) engine.cost = replica.seed;
  engine.scheduler.num_speculative_tokens = 0;
  return engine;
}

// One replica with its clients. Time moves only while the engine waits for a step, or is idle.
class Server final : EngineListener {
 public:
  // Serves `items`, which index the workload's. `starts` is empty in an open loop.
  Server(const Replica& replica, const workload::Workload& workload, std::vector<size_t> items,
         std::vector<Duration> starts, Replay& out, std::function<void()> on_end)
      : replica_(replica),
        workload_(workload),
        items_(std::move(items)),
        free_users_(std::greater<>(), std::move(starts)),
        out_(out),
        on_end_(std::move(on_end)),
        backend_({.cost = replica.engine.cost,
                  .depth = replica.depth,
                  .vocabulary_size = replica.vocabulary_size,
                  .filler = {0}},
                 {.now = [this] { return now_; }, .wait_until = [this](auto end) { pass(end); }}),
        pipeline_(engine_of(replica), backend_, *this, [this] { return now_; }) {}

  Status run() {
    while (now_ < kEndOfTime) {
      if (pipeline_.advance() || open_ > 0) continue;
      if (next_arrival() == kNever) {
        out_.targets = pipeline_.stats().targets;
        return {};
      }
      pass(next_arrival());
    }
    return invalid_argument("the run would last over a century");
  }

 private:
  bool is_closed() const { return workload_.concurrency > 0; }

  TimePoint next_arrival() const {
    if (next_ == items_.size() || (is_closed() && free_users_.empty())) return kNever;
    const Duration due = is_closed() ? free_users_.top() : workload_.items[items_[next_]].due;
    return kStart + due + kTransit;
  }

  // Requests arrive during a step too, and meet the queue's limits as they stand at that moment.
  void pass(TimePoint end) {
    for (TimePoint at = next_arrival(); at <= end; at = next_arrival()) {
      now_ = std::max(now_, at);
      if (is_closed()) free_users_.pop();
      arrive(items_[next_++], at - kTransit);
    }
    now_ = std::max(now_, end);
  }

  void arrive(size_t index, TimePoint due) {
    const workload::Item& item = workload_.items[index];
    Record& record = out_.run.records[index];
    record.group = item.group;
    record.due = due - kStart;
    record.prompt_tokens = item.input_tokens;
    record.asked_tokens = item.output_tokens;
    if (const Status status = submit(index, due); status.ok()) {
      ++open_;
    } else {
      fail(record, status, now_);
    }
  }

  Status submit(size_t index, TimePoint due) {
    const workload::Item& item = workload_.items[index];
    if (int64_t{item.input_tokens} + item.output_tokens > replica_.max_model_len) {
      return invalid_argument("the prompt and the output are over the context of " +
                              std::to_string(replica_.max_model_len) + " tokens");
    }
    std::vector<Request> requests(1);
    requests[0] = {.id = index,
                   .prompt = workload::make_prompt(workload_, index, replica_.vocabulary_size),
                   .max_tokens = item.output_tokens,
                   .arrived_at = due,
                   .queued_at = now_};
    return pipeline_.submit(std::move(requests));
  }

  void fail(Record& record, const Status& status, TimePoint at) {
    record.error = status.message();
    end(record, report::outcome_of(status.code()), at);
  }

  void end(Record& record, Outcome outcome, TimePoint at) {
    record.outcome = outcome;
    record.ended = at - kStart;
    if (is_closed()) free_users_.push(record.ended + workload_.think_time);
    on_end_();
  }

  void on_events(std::vector<Event> events) override {
    for (const Event& event : events) {
      Record& record = out_.run.records[event.request];
      if (const auto* generated = std::get_if<Generated>(&event.what)) {
        record.add_tokens(event.at - kStart);
        if (generated->finish == FinishReason::kNone) continue;
        record.finish_reason = "length";
        end(record, Outcome::kSucceeded, event.at);
      } else if (const auto* scheduled = std::get_if<Scheduled>(&event.what)) {
        record.cached_tokens = scheduled->cached_tokens;
        record.queue = event.at - (kStart + record.due + kTransit);
        record.gaps_ms.reserve(record.asked_tokens - 1);
      } else if (const auto* aborted = std::get_if<Aborted>(&event.what)) {
        fail(record, aborted->status, event.at);
      } else if (std::holds_alternative<Preempted>(event.what)) {
        ++out_.usage.preemptions;
      } else if (std::holds_alternative<Released>(event.what)) {
        --open_;
      }
    }
  }

  void on_step(const StepRecord& step) override {
    const SchedulerConfig& config = replica_.engine.scheduler;
    const double seconds = to_seconds(step.finished_at - step.started_at);
    const double decoding = step.predicted > step.predicted_decodes
                                ? to_seconds(step.predicted_decodes) / to_seconds(step.predicted)
                                : 1;
    Usage& usage = out_.usage;
    ++usage.steps;
    usage.decode_seconds += seconds * decoding;
    usage.prefill_seconds += seconds * (1 - decoding);
    usage.kv_token_seconds += seconds * step.kv_cache_usage * config.num_blocks * config.block_size;
  }

  void on_fault(const Status& /*fault*/) override { TAKT_CHECK(false); }  // SimBackend has none

  const Replica& replica_;
  const workload::Workload& workload_;
  std::vector<size_t> items_;
  size_t next_ = 0;  // into items_
  // When each user who is not waiting for an answer will ask.
  std::priority_queue<Duration, std::vector<Duration>, std::greater<>> free_users_;
  int64_t open_ = 0;  // submitted and not yet released
  Replay& out_;
  std::function<void()> on_end_;
  TimePoint now_ = kStart;
  SimBackend backend_;
  Pipeline pipeline_;
};

}  // namespace

Result<Replay> replay(const Replica& replica, const workload::Workload& workload, int32_t replicas,
                      const std::function<void(double)>& progress, std::span<const Duration> starts,
                      const PrefillServers& /*prefill*/) {
  TAKT_CHECK(replicas > 0);
  const size_t count = workload.items.size();
  const int32_t users = workload.concurrency;
  std::vector<std::vector<size_t>> shares(replicas);
  for (size_t i = 0; i < count; ++i) shares[(users > 0 ? i % users : i) % replicas].push_back(i);

  Replay out{.run = report::run_of(workload)};
  out.run.records.resize(count);
  size_t ended = 0;
  const auto on_end = [&] {
    if (++ended % 64 == 0 && progress) progress(static_cast<double>(ended) / count);
  };
  for (int32_t i = 0; i < replicas && !shares[i].empty(); ++i) {
    std::vector<Duration> own;
    for (int32_t user = i; user < users; user += replicas) {
      own.push_back(starts.empty() ? Duration::zero() : starts[user]);
    }
    Server server(replica, workload, std::move(shares[i]), std::move(own), out, on_end);
    TAKT_RETURN_IF_ERROR(server.run());
  }
  return out;
}

}  // namespace takt::plan
