#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "takt/report/record.h"

namespace takt::report {

// Percentiles are by nearest rank. With no samples the rest is meaningless.
struct Distribution {
  int64_t samples = 0;
  double mean = 0;
  double p50 = 0;
  double p90 = 0;
  double p95 = 0;
  double p99 = 0;
  double max = 0;
};

Distribution distribution_of(std::vector<double> samples);

struct Finishes {
  int64_t requests = 0;
  int64_t output_tokens = 0;
};

// Latencies, lengths and throughput are those of the requests that succeeded.
struct Summary {
  int64_t attempted = 0;
  int64_t admitted = 0;
  std::array<int64_t, kOutcomeNames.size()> outcomes{};
  int64_t met = 0;
  int64_t judged = 0;
  std::optional<double> attainment;
  bool passed = false;

  Distribution ttft_ms;
  Distribution first_answer_ms;
  Distribution itl_ms;        // every gap, pooled
  Distribution chunk_gap_ms;  // the same, of the requests whose chunks hid their tokens
  Distribution tpot_ms;
  Distribution max_gap_ms;  // each request's worst
  Distribution e2e_ms;
  Distribution queue_ms;
  Distribution transfer_ms;
  Distribution ttft_excess_ms;
  Distribution send_lag_ms;
  Distribution prompt_tokens;
  Distribution output_tokens;
  Distribution attempts;

  double seconds = 0;  // from the first request due to the last one's end, summed over runs
  std::optional<double> offered_rps;
  std::optional<double> achieved_rps;
  std::optional<double> goodput_rps;  // requests that met their targets
  std::optional<double> output_tokens_per_s;
  std::optional<double> total_tokens_per_s;
  std::optional<double> output_tokens_per_s_per_user;  // one over the mean TPOT
  std::optional<double> prefix_hit_rate;

  int64_t short_answers = 0;  // succeeded with fewer tokens than were asked for
  std::map<std::string, Finishes> finish_reasons;
  std::map<std::string, int64_t> errors;

  int64_t count(Outcome outcome) const { return outcomes.at(static_cast<size_t>(outcome)); }
};

// Pools the records of `runs`: percentiles are never averaged. `group` picks one class by name.
Summary summarise(std::span<const Run* const> runs, const Judgement& judgement,
                  const std::optional<std::string>& group = std::nullopt);
Summary summarise(const Run& run, const Judgement& judgement);

// The same as summarise().passed, and much cheaper.
bool passes(const Run& run, const Judgement& judgement);

}  // namespace takt::report
