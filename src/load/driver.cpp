#include "takt/load/driver.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <queue>
#include <random>
#include <unordered_map>

namespace takt::load {
namespace {

using report::Outcome;
using report::Record;

constexpr Duration kProgressEvery = std::chrono::milliseconds(100);
constexpr Duration kWorthSaving = std::chrono::seconds(5);
// Sending a burst takes time, during which arriving tokens would go unstamped.
constexpr int kStartsBetweenPolls = 8;
// Some servers overshoot max_tokens a little. One that ignores it must not fill the memory.
constexpr int32_t kSpareTokens = 65'536;

struct Attempt {
  size_t request = 0;
  Duration sent{};
  bool uncounted = false;  // some chunk did not say how many tokens it held
};

struct Timer {
  Duration at;
  size_t request;

  bool operator>(const Timer& other) const { return at > other.at; }
};

using Timers = std::priority_queue<Timer, std::vector<Timer>, std::greater<>>;

// Spreads the share evenly over the requests.
bool is_chosen(size_t index, double share) {
  const auto before = static_cast<double>(index);
  return std::floor(((before + 1) * share) + 1e-9) > std::floor((before * share) + 1e-9);
}

void take_server_figures(const Ending& ending, const Attempt& attempt, Record& record) {
  record.finish_reason = ending.finish_reason;
  record.prompt_tokens = ending.prompt_tokens.value_or(record.prompt_tokens);
  record.cached_tokens = ending.cached_tokens;
  record.queue = ending.queue;
  record.transfer = ending.transfer;
  if (ending.ttft) record.ttft_excess = record.first_token - attempt.sent - *ending.ttft;
  if (ending.output_tokens > 0) {
    record.chunk_gaps = *ending.output_tokens != record.output_tokens;
    record.output_tokens = *ending.output_tokens;
  } else {
    // As many chunks as the most tokens there could be leaves no doubt.
    record.chunk_gaps = attempt.uncounted && record.output_tokens != record.asked_tokens;
  }
}

// Empty for a whole answer. A gateway may close a broken stream as if all were well.
std::string_view flaw_of(const Record& record) {
  if (record.output_tokens == 0) return "the answer had no tokens";
  const bool cut = record.finish_reason.empty() && record.output_tokens < record.asked_tokens;
  return cut ? "the stream was cut short" : "";
}

}  // namespace

// One run. Its times count from its start.
class Driver::Session {
 public:
  Session(Driver& driver, const workload::Workload& workload, const Patience& patience,
          const std::optional<report::Judgement>& give_up)
      : driver_(driver),
        client_(driver.client_),
        workload_(workload),
        patience_(patience),
        give_up_(give_up),
        run_(report::run_of(workload)),
        total_(workload.items.size()),
        free_users_(std::min<size_t>(workload.concurrency, total_)),
        random_(std::random_device()()),
        salt_(random_()) {
    run_.records.reserve(total_);
    calls_.reserve(total_);
    start_ = client_.now();
  }

  report::Run run() && {
    std::vector<CallEvent> events;
    for (Duration turn_began{}; ended_ < total_;) {
      const Duration wake = std::max(next_wake(), turn_began);
      client_.poll(start_ + wake, events);
      for (const CallEvent& event : events) handle(event);
      events.clear();
      expire();
      for (int i = 0; i < kStartsBetweenPolls; ++i) {
        if (!start_next()) break;
      }
      if (now() >= next_progress_) show_progress();
      turn_began = now();
      driver_.longest_stall_ = std::max(driver_.longest_stall_, turn_began - wake);
    }
    return std::move(run_);
  }

 private:
  static constexpr uint64_t kWaiting = UINT64_MAX;  // for a retry
  static constexpr uint64_t kEnded = UINT64_MAX - 1;

  Duration now() const { return client_.now() - start_; }
  bool has_room() const { return std::ssize(attempts_) < client_.info().max_streams; }

  Duration next_due() const {
    const size_t next = run_.records.size();
    if (next == total_) return Duration::max();
    if (workload_.concurrency == 0) return workload_.items[next].due;
    return free_users_.empty() ? Duration::max() : free_users_.front();
  }

  Duration next_wake() const {
    Duration wake = next_progress_;
    if (oldest_ < calls_.size()) wake = std::min(wake, deadline_of(oldest_));
    if (!has_room()) return wake;
    return std::min({wake, next_due(), retries_.empty() ? wake : retries_.top().at});
  }

  Duration deadline_of(size_t request) const {
    return run_.records[request].due + patience_.deadline;
  }

  bool start_next() {
    if (!has_room()) return false;
    if (!retries_.empty() && retries_.top().at <= now()) {
      const size_t request = retries_.top().request;
      retries_.pop();
      if (calls_[request] == kEnded) return true;
      ++run_.records[request].attempts;
      send(request);
      return true;
    }
    const Duration due = next_due();
    if (due > now()) return false;
    if (workload_.concurrency > 0) free_users_.pop_front();
    const size_t request = run_.records.size();
    const workload::Item& item = workload_.items[request];
    run_.records.push_back({.group = item.group,
                            .due = due,
                            .prompt_tokens = item.input_tokens,
                            .asked_tokens = item.output_tokens});
    calls_.push_back(kWaiting);
    run_.records.back().send_lag = send(request) - due;
    return true;
  }

  Duration send(size_t request) {
    const uint64_t call = calls_[request] = driver_.next_call_++;
    client_.start({.id = call,
                   .prompt = make_prompt(workload_, request, client_.info().vocab_size, salt_),
                   .max_tokens = run_.records[request].asked_tokens,
                   .deadline = start_ + deadline_of(request)});
    return (attempts_[call] = {.request = request, .sent = now()}).sent;
  }

  // Requests fall due in order, so their deadlines pass in order too.
  void expire() {
    for (; oldest_ < calls_.size(); ++oldest_) {
      if (calls_[oldest_] == kEnded) continue;
      if (deadline_of(oldest_) > now()) return;
      abandon(oldest_, Outcome::kTimedOut, "the deadline passed");
    }
  }

  void handle(const CallEvent& event) {
    const auto found = attempts_.find(event.call);
    if (found == attempts_.end()) return;
    const Duration at = event.at - start_;
    if (at > deadline_of(found->second.request)) {
      abandon(found->second.request, Outcome::kTimedOut, "the deadline passed");
    } else if (const auto* chunk = std::get_if<Chunk>(&event.what)) {
      take_chunk(*chunk, at, found->second);
    } else {
      take_ending(std::get<Ending>(event.what), at, attempts_.extract(found).mapped());
    }
  }

  void take_chunk(const Chunk& chunk, Duration at, Attempt& attempt) {
    Record& record = run_.records[attempt.request];
    const int32_t tokens = chunk.tokens.value_or(1);
    if (tokens > record.asked_tokens + kSpareTokens - record.output_tokens) {
      abandon(attempt.request, Outcome::kFailed, "the server ignored max_tokens");
      return;
    }
    attempt.uncounted = attempt.uncounted || !chunk.tokens;
    record.add_tokens(at, tokens);
    if (chunk.has_answer && !record.first_answer) record.first_answer = at;
    if (is_chosen(attempt.request, patience_.cancel_fraction) &&
        2 * record.output_tokens >= record.asked_tokens &&
        record.output_tokens < record.asked_tokens) {
      abandon(attempt.request, Outcome::kCancelled, "");
    }
  }

  void take_ending(const Ending& ending, Duration at, const Attempt& attempt) {
    Record& record = run_.records[attempt.request];
    const bool began = record.output_tokens > 0;
    record.unreachable = ending.unreachable && !began;
    if (ending.outcome == Outcome::kSucceeded) {
      if (began) take_server_figures(ending, attempt, record);
      const std::string_view flaw = flaw_of(record);
      end(attempt.request, at, flaw.empty() ? Outcome::kSucceeded : Outcome::kFailed,
          std::string(flaw));
      return;
    }
    if (!began && (ending.outcome == Outcome::kRejected || ending.unreachable) &&
        record.attempts <= patience_.retries) {
      const Duration again = at + ending.retry_after.value_or(backoff(record.attempts));
      if (again < deadline_of(attempt.request)) {
        calls_[attempt.request] = kWaiting;
        record.unreachable = false;
        retries_.push({again, attempt.request});
        return;
      }
    }
    // Nothing that has had tokens was refused.
    const bool broke = began && ending.outcome != Outcome::kTimedOut;
    end(attempt.request, at, broke ? Outcome::kFailed : ending.outcome, ending.error);
  }

  // Doubles from 100 ms to 6.4 s. The jitter keeps refused users from returning together.
  Duration backoff(int32_t attempts) {
    const Duration most = std::chrono::milliseconds(100 << std::min(attempts - 1, 6));
    return Duration(std::uniform_int_distribution(most.count() / 2, most.count())(random_));
  }

  void abandon(size_t request, Outcome outcome, std::string error) {
    if (attempts_.erase(calls_[request]) > 0) client_.cancel(calls_[request]);
    end(request, now(), outcome, std::move(error));
  }

  void end(size_t request, Duration at, Outcome outcome, std::string error) {
    Record& record = run_.records[request];
    record.outcome = outcome;
    record.error = std::move(error);
    record.ended = at;
    record.gaps_ms.shrink_to_fit();
    calls_[request] = kEnded;
    ++ended_;
    errors_ += record.error.empty() ? 0 : 1;
    if (workload_.concurrency > 0) {
      const Duration earliest = free_users_.empty() ? run_.records.back().due : free_users_.back();
      free_users_.push_back(std::max(at + workload_.think_time, earliest));
    }
    if (!give_up_ || judge(record, *give_up_) != report::Verdict::kMissed) return;
    const double allowed = (1 - give_up_->attainment) * static_cast<double>(workload_.items.size());
    if (++misses_ > allowed + 1e-6 && workload_.items.back().due - at > kWorthSaving) {
      total_ = run_.records.size();
    }
  }

  void show_progress() {
    next_progress_ = now() + kProgressEvery;
    const RunProgress progress{.name = workload_.name,
                               .total = static_cast<int64_t>(total_),
                               .ended = static_cast<int64_t>(ended_),
                               .open = static_cast<int64_t>(calls_.size() - ended_),
                               .errors = errors_};
    if (!driver_.on_progress_ || driver_.on_progress_(progress)) return;
    driver_.interrupted_ = true;
    total_ = run_.records.size();
    for (size_t request = oldest_; request < total_; ++request) {
      if (calls_[request] != kEnded) abandon(request, Outcome::kCancelled, "");
    }
  }

  Driver& driver_;
  Client& client_;
  const workload::Workload& workload_;
  const Patience& patience_;
  const std::optional<report::Judgement>& give_up_;
  report::Run run_;
  size_t total_;                     // to be sent
  std::deque<Duration> free_users_;  // when each wants to send its next
  // Not from the workload's seed: a second run must not find the first one's prompts in the cache.
  std::mt19937_64 random_;
  uint64_t salt_;
  TimePoint start_;
  std::vector<uint64_t> calls_;  // for each record: its open call, kWaiting or kEnded
  std::unordered_map<uint64_t, Attempt> attempts_;
  Timers retries_;
  size_t oldest_ = 0;  // all before it have ended
  size_t ended_ = 0;
  int64_t errors_ = 0;
  double misses_ = 0;
  Duration next_progress_{};
};

report::Run Driver::run(const workload::Workload& workload, const Patience& patience,
                        const std::optional<report::Judgement>& give_up) {
  if (interrupted_) return report::run_of(workload);
  return Session(*this, workload, patience, give_up).run();
}

}  // namespace takt::load
