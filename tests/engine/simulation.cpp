#include "tests/engine/simulation.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <optional>
#include <set>
#include <span>
#include <variant>
#include <vector>

#include "takt/engine/pipeline.h"
#include "takt/kv/block_hash.h"
#include "tests/engine/oracle.h"
#include "tests/engine/recorder.h"
#include "tests/engine/scenario.h"

namespace takt {
namespace {

using State = Sequence::State;

constexpr int32_t kMaxTicks = 20'000;  // the longest scenarios take a few thousand

// What the simulation knows of an accepted request, apart from its history.
struct Client {
  const Request* request = nullptr;
  Output expected;
  std::optional<Duration> max_queue_time;  // in force when the scheduler took it
  bool cancelled = false;
  std::optional<int64_t> doomed_after_steps;  // when it was cancelled or its time ran out
  std::vector<BlockId> failed_blocks;         // its table when a sample of it failed
};

class Simulation {
 public:
  Simulation(uint64_t seed, Coverage& coverage)
      : coverage_(coverage),
        dice_(seed),
        scenario_(draw_scenario(dice_)),
        limits_(scenario_.config.scheduler),
        oracle_(limits_, scenario_.depth, [this] { return now(); }),
        pipeline_(
            scenario_.config, oracle_, recorder_, [this] { return now(); }, scenario_.own_policy),
        writers_(limits_.num_blocks) {
    oracle_.on_launch = [this](const Step& step) { check_step(step); };
    oracle_.on_collect = [this] { return maybe_fault(); };
    oracle_.fails = [this](const Step& step, const Sample& sample) {
      return maybe_fail(step, sample);
    };
    recorder_.after_events = [this](const std::vector<Event>& events) {
      for (const Event& event : events) check_event(event);
      check_stats();
    };
  }

  uint64_t run() {
    auto next = scenario_.submissions.begin();
    for (bool busy = false; busy || next != scenario_.submissions.end(); ++tick_) {
      require(tick_ < kMaxTicks, "the engine makes progress");
      for (; next != scenario_.submissions.end() && next->tick == tick_; ++next) submit(*next);
      send_cancels();
      check_stats();
      reconfigure();
      busy = transition();
      check_blocks();
      check_backlog();
      check_clients();
    }
    require(live_.empty() && oracle_.in_flight().empty(), "every request is released at the end");
    require(pipeline_.scheduler().pool().num_held() == 0, "every block is free at the end");
    require(!recorder_.fault.ok() || recorder_.step_tokens == launched_tokens_,
            "on_step reports every token");
    count("a guess is right", recorder_.accepted > 0);
    count("a guess is wrong", recorder_.accepted < recorder_.drafted);
    return trace_;
  }

 private:
  TimePoint now() const { return time_of(tick_); }
  const History& history(RequestId id) { return recorder_.histories[id]; }
  bool queued(RequestId id) { return !history(id).scheduled_at && !history(id).ended(); }
  void count(std::string_view branch, bool taken) { coverage_[branch] += taken ? 1 : 0; }
  void trace(uint64_t value) { trace_ = mix_bits(trace_ + value + kGoldenGamma); }

  const Sequence* sequence(RequestId id) const {
    const auto& sequences = pipeline_.scheduler().sequences();
    const auto entry = sequences.find(id);
    return entry == sequences.end() ? nullptr : &entry->second;
  }

  bool follows(SchedulingPolicy policy) const {
    return !scenario_.own_policy && limits_.policy == policy;
  }

  void reconfigure() {
    reconfigured_ = false;
    for (const auto& [tick, config] : scenario_.reconfigurations) {
      if (tick != tick_) continue;
      count("a change of policy with a backlog",
            config.scheduler.policy != limits_.policy && !pipeline_.scheduler().backlog().empty());
      pipeline_.reconfigure(config);
      scenario_.config = config;
      limits_ = config.scheduler;
      oracle_.set_limits(limits_);
      reconfigured_ = true;
    }
  }

  bool transition() {
    for (auto& [id, client] : live_) {
      if (!client.max_queue_time) client.max_queue_time = limits_.max_queue_time;
      const bool doomed = client.cancelled || is_late(id) || waited_too_long(id);
      if (doomed && !client.doomed_after_steps) client.doomed_after_steps = recorder_.steps;
    }
    if (tick_ != scenario_.shutdown_tick) return pipeline_.advance();
    count("shutdown with steps in flight", !oracle_.in_flight().empty());
    closed_ = true;
    pipeline_.shut_down();
    return false;
  }

  bool is_late(RequestId id) { return now() >= live_.at(id).request->deadline; }

  bool waited_too_long(RequestId id) {
    const Client& client = live_.at(id);
    return !history(id).scheduled_at && now() - client.request->queued_at >= client.max_queue_time;
  }

  // At the first chance to plan, which is the next transition at the latest.
  bool may_be_refused_early(RequestId id) {
    const Client& client = live_.at(id);
    return follows(SchedulingPolicy::kTargets) && !history(id).scheduled_at &&
           now() - client.request->queued_at <= std::chrono::milliseconds(1) &&
           (client.request->deadline != kNever || client.max_queue_time != Duration::max());
  }

  StatusCode expected_answer(const std::vector<Request>& requests) {
    const int64_t prompt = std::ssize(requests[0].prompt);
    if (prompt + requests[0].max_tokens - 1 > int64_t{limits_.num_blocks} * limits_.block_size ||
        (!limits_.enable_chunked_prefill && prompt > limits_.max_num_batched_tokens)) {
      return StatusCode::kInvalidArgument;
    }
    if (closed_) return StatusCode::kUnavailable;
    int64_t waiting = 0;
    int64_t tokens = prompt * std::ssize(requests);
    for (const auto& [id, client] : live_) {
      if (!queued(id)) continue;
      ++waiting;
      tokens += std::ssize(client.request->prompt);
    }
    const bool over = waiting + std::ssize(requests) > scenario_.config.max_num_waiting_reqs ||
                      tokens > scenario_.config.max_num_waiting_tokens;
    count("an empty queue takes more than its limit", over && waiting == 0);
    return over && waiting > 0 ? StatusCode::kResourceExhausted : StatusCode::kOk;
  }

  void submit(const Scenario::Submission& submission) {
    const StatusCode expected = expected_answer(submission.requests);
    require(pipeline_.submit(submission.requests).code() == expected, "the door answers rightly");
    count("refused: could never fit", expected == StatusCode::kInvalidArgument);
    count("refused: queue full", expected == StatusCode::kResourceExhausted);
    count("refused: closed", expected == StatusCode::kUnavailable);
    if (expected != StatusCode::kOk) return;
    for (const Request& request : submission.requests) {
      live_[request.id] = {.request = &request, .expected = Oracle::solo_run(request)};
    }
  }

  void send_cancels() {
    for (const Scenario::Cancel& planned : scenario_.cancels) {
      if (planned.tick == tick_) cancel(planned.id);
    }
    // A victim is in flight for one tick, which a cancel at a random time would seldom hit.
    for (const auto& [id, held] : pipeline_.scheduler().sequences()) {
      if (held.state == State::kPreempted && dice_.one_in(10)) cancel(id);
    }
  }

  void cancel(RequestId id) {
    pipeline_.cancel(id);
    count("cancel of an unknown id", !live_.contains(id));
    if (!live_.contains(id)) return;
    live_.at(id).cancelled = true;
    const Sequence* held = sequence(id);
    count("cancel in the inbox", held == nullptr);
    if (held == nullptr) return;
    count("cancel while queued", !held->scheduled);
    count("cancel mid-prefill", held->scheduled && held->planned < held->prompt_length);
    count("cancel with two steps in flight", held->steps_in_flight == 2);
    count("cancel while preempted", held->scheduled && held->state == State::kWaiting);
    count("cancel of a victim still in flight", held->state == State::kPreempted);
    count("cancel with guesses in flight", !held->guesses.empty());
    count("cancel after the end", held->state == State::kEnded);
  }

  Status maybe_fault() {
    if (scenario_.fault_tick == Scenario::kNoTick || tick_ < scenario_.fault_tick) return {};
    count("fault with two steps in flight", oracle_.in_flight().size() == 2);
    closed_ = faulted_ = true;
    return internal_error("injected");
  }

  bool follows_wrong_guess(const Sample& sample) {
    const Sequence& held = *sequence(sample.sampling.seed);
    if (held.guesses.empty()) return false;
    const std::vector<TokenId>& expected = live_.at(sample.sampling.seed).expected.tokens;
    const auto guesses = std::span(held.guesses).first(sample.position - held.known());
    const auto rest = std::span(expected).subspan(held.known() - held.prompt_length);
    return rest.size() <= guesses.size() ||
           !std::ranges::equal(guesses, rest.first(guesses.size()));
  }

  bool maybe_fail(const Step& step, const Sample& sample) {
    if (scenario_.sample_failure_odds == 0 || !dice_.one_in(scenario_.sample_failure_odds)) {
      return false;
    }
    if (follows_wrong_guess(sample)) return true;  // which must harm nothing
    const Segment& segment = step.segments[sample.segment];
    const auto table = std::span(step.blocks).subspan(segment.block_begin, segment.block_count);
    live_.at(sample.sampling.seed).failed_blocks.assign(table.begin(), table.end());
    const Sequence& failed = *sequence(sample.sampling.seed);
    count("failed sample already used as a pending token", failed.steps_in_flight == 2);
    count("failed sample while scoring", sample.forced != kNoToken);
    count("failed sample with blocks in the index", failed.published > 0);
    return true;
  }

  void check_step(const Step& step) {
    launched_tokens_ += std::ssize(step.tokens);
    for (const TokenId token : step.tokens) trace(token);
    for (const BlockId block : step.blocks) trace(block);
    for (const Segment& segment : step.segments) {
      for (int32_t i = segment.position / limits_.block_size; i < segment.block_count; ++i) {
        require(pipeline_.scheduler().pool().holders(step.blocks[segment.block_begin + i]) == 1,
                "no step writes to a shared block");
      }
    }
    for (const Sample& sample : step.samples) {
      const RequestId id = sample.sampling.seed;
      require(history(id).scheduled_at && !history(id).ended(), "only live work is launched");
      require(sample.position - sample.prompt_length < live_.at(id).request->max_tokens,
              "nothing is drawn past max_tokens");
    }
    const bool pending = std::ranges::any_of(step.tokens, is_pending);
    count("pending token", pending);
    count("decodes beside a middle chunk", pending && step.samples.size() < step.segments.size());
    count("step without a sample", step.samples.empty());
    count("scoring is cut short beside a pending token",
          pending && std::ssize(step.samples) == limits_.max_num_seqs &&
              step.samples.back().forced != kNoToken);
    check_turns(step);
  }

  // Under every policy, a decode misses a step only for want of blocks, or of room under a limit.
  void check_turns(const Step& step) {
    std::set<RequestId> drawing;
    for (const Sample& sample : step.samples) drawing.insert(sample.sampling.seed);
    bool missed = false;
    int32_t half_done = 0;
    for (const auto& [id, held] : pipeline_.scheduler().sequences()) {
      if (held.state != State::kRunning) continue;
      const bool prefilled = held.planned >= held.known();
      missed = missed || (prefilled && !held.last_sample_planned() && !drawing.contains(id));
      half_done += prefilled ? 0 : 1;
      if (!preempted_.contains(id)) continue;
      preempted_.erase(id);
      count("preempted blocks come back as a hit", held.committed > 0);
      count("preempted blocks are lost", held.committed == 0 && limits_.enable_prefix_caching);
      count("scoring resumes after a hit", held.committed > 0 && held.scoring());
      count("recomputation is split with chunking off",
            !limits_.enable_chunked_prefill && held.planned < held.known());
    }
    require(!missed || pipeline_.scheduler().pool().num_free() == 0 ||
                std::ssize(step.tokens) == limits_.max_num_batched_tokens,
            "no decode loses its turn");
    count("a prompt passes one that is half done",
          follows(SchedulingPolicy::kTargets) && half_done > 1);
    count("a sequence waits for a release", missed);
  }

  void check_event(const Event& event) {
    const RequestId id = event.request;
    require(live_.contains(id), "only accepted requests have events");
    require(event.at == now(), "an event carries the time of its transition");
    trace((id * 8) + event.what.index());
    if (std::holds_alternative<Scheduled>(event.what)) check_scheduled(id);
    if (std::holds_alternative<Preempted>(event.what)) check_preempted(id);
    if (std::holds_alternative<Aborted>(event.what)) check_aborted(id);
    if (std::holds_alternative<Released>(event.what)) check_released(id);
    if (const auto* generated = std::get_if<Generated>(&event.what)) {
      if (generated->finish == FinishReason::kNone) return;
      count("a victim finishes in flight", preempted_.contains(id));
      count("a stop token with another step in flight", sequence(id) != nullptr);
    }
  }

  void check_scheduled(RequestId id) {
    const Client& client = live_.at(id);
    const int32_t cached = history(id).cached_tokens;
    const int64_t prompt = std::ssize(client.request->prompt);
    require(!client.doomed_after_steps, "a request that is doomed in the queue computes nothing");
    require(cached < prompt && cached % limits_.block_size == 0, "a hit is whole blocks");
    require(limits_.enable_prefix_caching || cached == 0, "caching can be turned off");
    const bool scored = client.request->prompt_logprobs;
    require(!scored || cached == 0, "a prompt to be scored takes no hit");
    const bool outgrown =
        !limits_.enable_chunked_prefill && prompt > limits_.max_num_batched_tokens;
    require(limits_.enable_chunked_prefill || scored || outgrown || sequence(id)->planned == prompt,
            "without chunking a prompt runs whole");
    count("a prompt outgrows the step while it waits", outgrown);
    for (int32_t i = 0; i < cached / limits_.block_size; ++i) {
      require(writers_[sequence(id)->blocks[i]] == client.request->tenant,
              "tenants share no prefix");
    }
    bool passed = false;
    for (const auto& [other_id, other] : pipeline_.scheduler().sequences()) {
      passed = passed || (other.state == State::kWaiting && outranks(other_id, id));
    }
    require(!passed || scenario_.own_policy || follows(SchedulingPolicy::kTargets),
            "fcfs and static start requests by priority, then in order");
    count("a request starts out of rank", passed && follows(SchedulingPolicy::kTargets));
    count("prefix hit", cached > 0);
    count("hit of all but the last token", cached > 0 && cached == prompt - 1);
  }

  bool outranks(RequestId a, RequestId b) const {
    return std::pair(sequence(a)->request.priority, a) <
           std::pair(sequence(b)->request.priority, b);
  }

  void check_preempted(RequestId id) {
    preempted_.insert(id);
    count("preempted by a lower max_num_seqs",
          reconfigured_ && pipeline_.scheduler().pool().num_free() > limits_.num_blocks / 2);
    if (reconfigured_) return;  // this transition may have ended it, or those that outranked it
    const Sequence& victim = *sequence(id);
    bool outranked = false;
    for (const auto& [other_id, other] : pipeline_.scheduler().sequences()) {
      if (other.state != State::kRunning) continue;
      outranked = true;
      require(outranks(other_id, id), "the victim is the youngest of the worst priority");
    }
    require(outranked, "the top rank is never preempted");
    count("victim released at once", victim.state == State::kWaiting);
    count("victim still in flight", victim.state == State::kPreempted);
    count("preempted while scoring", victim.scoring());
    count("preempted twice", history(id).preemptions == 2);
  }

  void check_aborted(RequestId id) {
    const Client& client = live_.at(id);
    const StatusCode code = history(id).status.code();
    const bool justified =
        (code == StatusCode::kCancelled && client.cancelled) ||
        (code == StatusCode::kDeadlineExceeded && is_late(id)) ||
        (code == StatusCode::kResourceExhausted &&
         (waited_too_long(id) || may_be_refused_early(id))) ||
        (code == StatusCode::kInternal && (faulted_ || !client.failed_blocks.empty())) ||
        (code == StatusCode::kUnavailable && tick_ == scenario_.shutdown_tick);
    require(justified, "a request is aborted only for a cause of its own");
    const bool started = history(id).scheduled_at.has_value();
    count("deadline while queued", code == StatusCode::kDeadlineExceeded && !started);
    count("deadline while running", code == StatusCode::kDeadlineExceeded && started);
    count("too long in the queue", code == StatusCode::kResourceExhausted && waited_too_long(id));
    count("refused early", code == StatusCode::kResourceExhausted && !waited_too_long(id));
  }

  void check_released(RequestId id) {
    const Client& client = live_.at(id);
    const History& got = history(id);
    Output expected = client.expected;
    if (got.finish == FinishReason::kNone) {
      require(got.output.tokens.size() < expected.tokens.size(), "the last token has a reason");
      expected.tokens.resize(got.output.tokens.size());
      expected.logprobs.resize(got.output.logprobs.size());
      if (expected.tokens.empty()) {
        expected.scores.resize(std::min(expected.scores.size(), got.output.scores.size()));
      }
    } else {
      const bool stop = std::ranges::count(client.request->stop_tokens, expected.tokens.back()) > 0;
      require(got.finish == (stop ? FinishReason::kStop : FinishReason::kLength),
              "the finish reason is right");
      count("stop right at min_tokens",
            stop && client.request->min_tokens > 0 &&
                std::ssize(expected.tokens) == client.request->min_tokens + 1);
    }
    require(got.output == expected, "the output is that of a solo run");
    require(recorder_.steps - client.doomed_after_steps.value_or(recorder_.steps) <= 2,
            "cancels and deadlines free the work within two steps");
    if (!client.failed_blocks.empty()) check_not_indexed(client);
    live_.erase(id);
  }

  void check_not_indexed(const Client& client) {
    std::vector<TokenId> tokens = client.request->prompt;
    std::ranges::copy(client.expected.tokens, std::back_inserter(tokens));
    const size_t size = limits_.block_size;
    BlockHash hash = root_hash(client.request->tenant);
    for (size_t i = 0; i < std::min(client.failed_blocks.size(), tokens.size() / size); ++i) {
      hash = hasher_.hash(hash, std::span(tokens).subspan(i * size, size));
      require(pipeline_.scheduler().pool().find(hash) != client.failed_blocks[i],
              "a failed request's blocks leave the prefix index");
    }
  }

  void check_stats() {
    int32_t unfinished = 0;
    int32_t running = 0;
    bool any_queued = false;
    for (const auto& [id, client] : live_) {
      const Sequence* held = sequence(id);
      unfinished += history(id).ended() ? 0 : 1;
      running += held != nullptr && held->state == State::kRunning ? 1 : 0;
      any_queued = any_queued || queued(id);
    }
    const EngineStats stats = pipeline_.stats();
    const double usage = 1.0 * pipeline_.scheduler().pool().num_held() / limits_.num_blocks;
    require(stats.running == running && stats.waiting == unfinished - running &&
                stats.kv_cache_usage == usage,
            "the stats are as new as the events");
    require(running <= limits_.max_num_seqs, "max_num_seqs holds");
    require(any_queued || stats.predicted_queue_delay == Duration::zero(),
            "an empty queue has no delay");
  }

  void check_blocks() {
    std::vector<int32_t> holders(limits_.num_blocks);
    for (const auto& [id, held] : pipeline_.scheduler().sequences()) {
      require(held.committed <= held.planned, "commits follow plans");
      require(held.published * limits_.block_size <= held.committed,
              "only committed blocks are published");
      require(held.state != State::kWaiting || held.blocks.empty(), "waiting holds no block");
      require(held.state == State::kWaiting || held.state == State::kRunning ||
                  held.steps_in_flight > 0,
              "a stopped sequence is freed once no step names it");
      for (const BlockId block : held.blocks) {
        ++holders[block];
        writers_[block] = held.request.tenant;
      }
    }
    const BlockPool& pool = pipeline_.scheduler().pool();
    for (BlockId block = 0; block < limits_.num_blocks; ++block) {
      require(pool.holders(block) == holders[block], "blocks are conserved");
    }
    require(pool.num_free() == std::ranges::count(holders, 0), "the free count is right");
    for (const Step& step : oracle_.in_flight()) {
      for (const BlockId block : step.blocks) {
        require(holders[block] > 0, "no block is freed under a step in flight");
      }
    }
    count("block with several holders", std::ranges::max(holders) > 1);
  }

  void check_backlog() {
    const Backlog& backlog = pipeline_.scheduler().backlog();
    Work total;
    size_t members = 0;
    for (const auto& [key, lane] : backlog.lanes()) {
      Work work;
      for (const Sequence* member : lane.hopeful) work += member->work;
      for (const Sequence* member : lane.set_aside) work += member->work;
      require(work == lane.work && work.tokens > 0, "a lane's work is that of its members");
      total += work;
      members += lane.hopeful.size() + lane.set_aside.size();
      count("a prompt is set aside",
            !lane.set_aside.empty() && !(*lane.set_aside.rbegin())->scheduled);
      count("a jammed lane", lane.jammed);
    }
    int64_t waiting = 0;
    size_t unplanned = 0;
    for (const auto& [id, held] : pipeline_.scheduler().sequences()) {
      waiting += held.state == State::kWaiting ? 1 : 0;
      unplanned += held.lane != nullptr ? 1 : 0;
    }
    require(total == backlog.work() && total.seats == waiting && members == unplanned &&
                members == backlog.by_rank().size(),
            "the backlog is its lanes, and holds all that waits");
    count("impossible targets", pipeline_.stats().targets.impossible);
  }

  void check_clients() {
    require(faulted_ == !recorder_.fault.ok(), "a fault reaches the listener");
    require(!closed_ || live_.empty(), "a fault or a shutdown releases every request");
    for (const auto& [id, client] : live_) {
      const bool must_end = client.doomed_after_steps || !client.failed_blocks.empty();
      require(!must_end || history(id).ended(), "a doomed request ends at the next transition");
    }
  }

  Coverage& coverage_;
  Dice dice_;
  Scenario scenario_;
  SchedulerConfig limits_;
  int32_t tick_ = 0;
  Oracle oracle_;
  Recorder recorder_;
  Pipeline pipeline_;
  std::vector<int32_t> writers_;  // the tenant that held each block last
  BlockHasher hasher_;
  std::map<RequestId, Client> live_;  // accepted and not yet released
  std::set<RequestId> preempted_;     // and not yet running again
  int64_t launched_tokens_ = 0;
  bool reconfigured_ = false;  // in this tick
  bool closed_ = false;
  bool faulted_ = false;
  uint64_t trace_ = 0;
};

}  // namespace

uint64_t simulate(uint64_t seed, Coverage& coverage) { return Simulation(seed, coverage).run(); }

}  // namespace takt
