#include "stage.h"

#include <algorithm>
#include <deque>

#include "takt/engine/pipeline.h"
#include "tests/support/must.h"

namespace takt {
namespace {

using namespace std::chrono_literals;

constexpr TimePoint kStart{1h};

struct LinearCost : StepCost {
  Duration predict(const StepShape& shape) const override { return 5ms + 50us * shape.tokens; }
};

class Stage : public Backend, public EngineListener {
 public:
  Stage(std::vector<Arrival> arrivals, const EngineConfig& config, int depth)
      : arrivals_(std::move(arrivals)),
        depth_(depth),
        pipeline_(config, *this, *this, [this] { return now_; }) {}

  Snapshot run() {
    while (snapshot_.requests.size() < arrivals_.size()) {
      const bool idle = snapshot_.requests.size() == timelines_.size();
      if (idle) pass_time(kStart + arrivals_[timelines_.size()].at);
      pipeline_.advance();
    }
    snapshot_.taken_at = now_;
    return snapshot_;
  }

  int depth() const override { return depth_; }

  void launch(const Step& step) override {
    busy_until_ = std::max(busy_until_, now_) + LinearCost().predict(shape_of(step));
    flights_.push_back({std::vector<SampleResult>(step.samples.size()), busy_until_});
  }

  Status collect(StepResult& result) override {
    result = flights_.front();
    flights_.pop_front();
    pass_time(result.finished_at);
    return {};
  }

  void on_step(const StepRecord& step) override {
    clocks_.add(step);
    snapshot_.steps.push_back(step);
  }

  void on_events(std::vector<Event> events) override {
    for (const Event& event : events) {
      const Arrival& arrival = arrivals_[event.request];
      Timeline& timeline = timelines_[event.request];
      if (std::holds_alternative<Scheduled>(event.what))
        timeline.mark_scheduled(event.at, arrival.prompt_tokens);
      if (std::holds_alternative<Preempted>(event.what)) timeline.mark_preempted(event.at);
      if (std::holds_alternative<Resumed>(event.what)) timeline.mark_resumed();
      if (!std::holds_alternative<Generated>(event.what)) continue;
      timeline.mark_token(event.at);
      if (timeline.tokens() < arrival.output_tokens) continue;
      TAKT_CHECK(timeline.timing().parts.total() == event.at - (kStart + arrival.at));
      snapshot_.requests.push_back(std::make_shared<RequestRecord>(RequestRecord{
          .request_id = arrival.id.empty() ? std::to_string(event.request) : arrival.id,
          .arrived_at = kStart + arrival.at,
          .prompt_tokens = arrival.prompt_tokens,
          .account = timeline.account(event.at),
          .outcome = Outcome::kSucceeded}));
    }
  }

  void on_fault(const Status& fault) override { must(fault); }

 private:
  void pass_time(TimePoint until) {
    for (size_t i = timelines_.size(); i < arrivals_.size() && kStart + arrivals_[i].at <= until;
         ++i) {
      now_ = kStart + arrivals_[i].at;
      timelines_.emplace_back(now_, now_, clocks_);
      must(pipeline_.submit({{.id = i,
                              .prompt = std::vector<TokenId>(arrivals_[i].prompt_tokens, 1),
                              .max_tokens = arrivals_[i].output_tokens,
                              .arrived_at = now_,
                              .queued_at = now_}}));
    }
    now_ = until;
  }

  std::vector<Arrival> arrivals_;
  int depth_;
  TimePoint now_ = kStart;
  TimePoint busy_until_;
  std::deque<StepResult> flights_;
  StepClocks clocks_;
  std::vector<Timeline> timelines_;
  Snapshot snapshot_;
  Pipeline pipeline_;
};

}  // namespace

Snapshot stage(std::vector<Arrival> arrivals, EngineConfig config, int depth) {
  std::ranges::stable_sort(arrivals, {}, &Arrival::at);
  config.cost = std::make_shared<LinearCost>();
  Snapshot snapshot = Stage(std::move(arrivals), config, depth).run();
  const SchedulerConfig& scheduler = config.scheduler;
  snapshot.scheduling_policy = scheduler.policy == SchedulingPolicy::kTargets ? "targets" : "fcfs";
  snapshot.kv_cache_tokens = int64_t{scheduler.num_blocks} * scheduler.block_size;
  snapshot.limits = {{"max-num-seqs", scheduler.max_num_seqs},
                     {"max-num-batched-tokens", scheduler.max_num_batched_tokens}};
  return must(read_snapshot(to_json(snapshot)));
}

}  // namespace takt
