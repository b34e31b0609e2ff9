#include "takt/report/summary.h"

#include <algorithm>
#include <numeric>

namespace takt::report {
namespace {

// A server chooses these texts, so there could be one for each request.
constexpr size_t kMaxKinds = 20;

template <typename Map>
auto& entry(Map& map, const std::string& key) {
  return map[map.size() < kMaxKinds || map.contains(key) ? key : "(other)"];
}

std::optional<double> ratio(double amount, double per) {
  return per > 0 ? std::optional(amount / per) : std::nullopt;
}

bool reaches(int64_t met, int64_t judged, double attainment) {
  return judged > 0 && static_cast<double>(met) / static_cast<double>(judged) >= attainment;
}

class Pool {
 public:
  explicit Pool(const Judgement& judgement) : judgement_(judgement) {}

  void add(const Run& run, const std::optional<std::string>& group) {
    Duration first_due = Duration::max();
    Duration last_due = Duration::min();
    Duration last_end = Duration::min();
    const int64_t before = summary_.attempted;
    for (const Record& record : run.records) {
      if (group && run.classes.at(record.group) != *group) continue;
      first_due = std::min(first_due, record.due);
      last_due = std::max(last_due, record.due);
      last_end = std::max({last_end, record.ended, record.last_token});
      add(record);
    }
    if (summary_.attempted == before) return;
    summary_.seconds += std::max(to_seconds(last_end - first_due), 0.0);
    if (run.concurrency > 0) return;
    arrival_gaps_ += static_cast<double>(summary_.attempted - before - 1);
    arrival_seconds_ += to_seconds(last_due - first_due);
  }

  Summary finish() && {
    Summary& s = summary_;
    const double prompt = std::reduce(prompt_tokens_.begin(), prompt_tokens_.end());
    const double output = std::reduce(output_tokens_.begin(), output_tokens_.end());
    s.ttft_ms = distribution_of(std::move(ttft_));
    s.first_answer_ms = distribution_of(std::move(first_answer_));
    s.itl_ms = distribution_of(std::move(itl_));
    s.chunk_gap_ms = distribution_of(std::move(chunk_gap_));
    s.tpot_ms = distribution_of(std::move(tpot_));
    s.max_gap_ms = distribution_of(std::move(max_gap_));
    s.e2e_ms = distribution_of(std::move(e2e_));
    s.queue_ms = distribution_of(std::move(queue_));
    s.transfer_ms = distribution_of(std::move(transfer_));
    s.ttft_excess_ms = distribution_of(std::move(ttft_excess_));
    s.send_lag_ms = distribution_of(std::move(send_lag_));
    s.prompt_tokens = distribution_of(std::move(prompt_tokens_));
    s.output_tokens = distribution_of(std::move(output_tokens_));
    s.attempts = distribution_of(std::move(attempts_));
    s.attainment = ratio(static_cast<double>(s.met), static_cast<double>(s.judged));
    s.passed = reaches(s.met, s.judged, judgement_.attainment);
    s.offered_rps = ratio(arrival_gaps_, arrival_seconds_);
    s.achieved_rps = ratio(static_cast<double>(s.count(Outcome::kSucceeded)), s.seconds);
    s.goodput_rps = ratio(static_cast<double>(s.met), s.seconds);
    s.output_tokens_per_s = ratio(output, s.seconds);
    s.total_tokens_per_s = ratio(prompt + output, s.seconds);
    s.output_tokens_per_s_per_user = ratio(1000, s.tpot_ms.mean);
    s.prefix_hit_rate = ratio(cached_tokens_, looked_up_tokens_);
    return std::move(s);
  }

 private:
  static void sample(std::vector<double>& samples, std::optional<Duration> time) {
    if (time) samples.push_back(to_milliseconds(*time));
  }

  void add(const Record& record) {
    ++summary_.attempted;
    ++summary_.outcomes.at(static_cast<size_t>(record.outcome));
    const bool refused =
        record.outcome == Outcome::kInvalid || record.outcome == Outcome::kRejected;
    summary_.admitted += refused || record.unreachable ? 0 : 1;
    const Verdict verdict = judge(record, judgement_);
    summary_.met += verdict == Verdict::kMet ? 1 : 0;
    summary_.judged += verdict == Verdict::kLeftOut ? 0 : 1;
    attempts_.push_back(record.attempts);
    sample(send_lag_, record.send_lag);
    if (record.outcome == Outcome::kSucceeded) {
      add_success(record);
    } else if (!record.error.empty()) {
      ++entry(summary_.errors, record.error);
    }
  }

  void add_success(const Record& record) {
    sample(ttft_, record.ttft());
    if (record.first_answer) sample(first_answer_, *record.first_answer - record.due);
    sample(tpot_, record.tpot());
    sample(max_gap_, record.max_gap());
    sample(e2e_, record.e2e());
    sample(queue_, record.queue);
    sample(transfer_, record.transfer);
    sample(ttft_excess_, record.ttft_excess);
    std::vector<double>& gaps = record.chunk_gaps ? chunk_gap_ : itl_;
    gaps.insert(gaps.end(), record.gaps_ms.begin(), record.gaps_ms.end());
    prompt_tokens_.push_back(record.prompt_tokens);
    output_tokens_.push_back(record.output_tokens);
    if (record.cached_tokens) {
      cached_tokens_ += *record.cached_tokens;
      looked_up_tokens_ += record.prompt_tokens;
    }
    summary_.short_answers += record.output_tokens < record.asked_tokens ? 1 : 0;
    Finishes& finishes = entry(summary_.finish_reasons,
                               record.finish_reason.empty() ? "unknown" : record.finish_reason);
    ++finishes.requests;
    finishes.output_tokens += record.output_tokens;
  }

  const Judgement& judgement_;
  Summary summary_;
  std::vector<double> ttft_, first_answer_, itl_, chunk_gap_, tpot_, max_gap_, e2e_, queue_;
  std::vector<double> transfer_, ttft_excess_, send_lag_;
  std::vector<double> prompt_tokens_, output_tokens_, attempts_;
  double arrival_gaps_ = 0;
  double arrival_seconds_ = 0;
  double cached_tokens_ = 0;
  double looked_up_tokens_ = 0;
};

}  // namespace

Distribution distribution_of(std::vector<double> samples) {
  const int64_t count = std::ssize(samples);
  if (count == 0) return {};
  const double mean = std::reduce(samples.begin(), samples.end()) / static_cast<double>(count);
  // Ranks rise, so each selection need only look beyond the one before.
  auto from = samples.begin();
  const auto percentile = [&](int64_t percent) {
    const auto rank = samples.begin() + ((((percent * count) + 99) / 100) - 1);
    std::nth_element(from, rank, samples.end());
    from = rank;
    return *rank;
  };
  return {count,          mean,           percentile(50), percentile(90),
          percentile(95), percentile(99), percentile(100)};
}

Summary summarise(std::span<const Run* const> runs, const Judgement& judgement,
                  const std::optional<std::string>& group) {
  Pool pool(judgement);
  for (const Run* run : runs) pool.add(*run, group);
  return std::move(pool).finish();
}

Summary summarise(const Run& run, const Judgement& judgement) {
  return summarise(std::array{&run}, judgement);
}

bool passes(const Run& run, const Judgement& judgement) {
  int64_t met = 0;
  int64_t judged = 0;
  for (const Record& record : run.records) {
    const Verdict verdict = judge(record, judgement);
    met += verdict == Verdict::kMet ? 1 : 0;
    judged += verdict == Verdict::kLeftOut ? 0 : 1;
  }
  return reaches(met, judged, judgement.attainment);
}

}  // namespace takt::report
