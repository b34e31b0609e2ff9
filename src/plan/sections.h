#pragma once

// The parts of the report that are arithmetic on what was simulated.

#include <cstdint>
#include <optional>

#include "search.h"
#include "takt/report/report.h"
#include "takt/report/summary.h"

namespace takt::plan {

// The replicas that served the headline run.
struct Fleet {
  int32_t gpus_each = 1;
  int32_t replicas = 1;
  int32_t prefill_replicas = 0;
  double saturated_rate = 0;  // of one replica
  report::Summary summary;
  Usage usage;

  int32_t servers() const { return replicas + prefill_replicas; }
  int64_t gpus() const { return int64_t{gpus_each} * servers(); }
};

inline report::Value percentile(const report::Distribution& samples,
                                double report::Distribution::* which) {
  return samples.samples > 0 ? report::Value(samples.*which) : report::Value();
}

// On `gpus` GPUs, whether or not the model fits them.
Result<report::Section> fit_section(const Question& question, const Settings& settings,
                                    int32_t gpus, const MeanLengths& lengths);
report::Section roofline_section(const Question& question, int32_t gpus, const MeanLengths& lengths,
                                 std::optional<int64_t> batch_cap);

// With no facts unless the load has users or a rate. `fleet` is null if none is enough.
report::Section rule_of_thumb_section(const Question& question, const workload::Workload& workload,
                                      const MeanLengths& lengths, const Fleet* fleet);

report::Section cost_section(const Question& question, const Fleet& fleet);

}  // namespace takt::plan
