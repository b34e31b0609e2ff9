#pragma once

// Answers `takt plan`: whether a model fits, how it serves a load, and how many GPUs that needs.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "takt/backend/sim/memory.h"
#include "takt/config/settings.h"
#include "takt/core/status.h"
#include "takt/cost/hardware.h"
#include "takt/plan/replay.h"
#include "takt/report/report.h"
#include "takt/workload/workload.h"

namespace takt::plan {

struct Question {
  ModelShape model;
  HardwareProfile hardware;
  // With no tensor-parallel size, a replica has the one that needs the fewest GPUs if `find_gpus`,
  // and otherwise the least that fits.
  Settings settings;
  // What `serve` would make of some settings on so many GPUs. The first is kResourceExhausted where
  // the model does not fit.
  std::function<Result<Replica>(const Settings&, int32_t gpus)> replica;
  std::function<Result<MemoryPlan>(const Settings&, int32_t gpus)> memory;

  workload::Spec spec;
  report::Judgement judgement;

  int32_t replicas = 1;          // unless `find_gpus`
  int32_t prefill_replicas = 0;  // beside them; never with `find_gpus`
  int32_t gpus_per_node = 8;
  std::optional<double> gpu_price;  // for an hour

  bool find_gpus = false;
  bool find_capacity = false;  // which is also found unasked for a made-up load with targets
  bool compare = true;         // the ways of batching, and of splitting off prefill
  bool compare_capacity = false;
  bool tune = false;
  bool tune_policy = false;  // as well as the limits
  // A closed loop's users begin at random moments of their cycle, and not all at once.
  bool spread_users = false;

  // Hears what is being simulated and the share of it that is done, from any thread. May be empty.
  std::function<void(const std::string& what, double share)> progress;
};

struct Answer {
  report::Report report;
  std::optional<Settings> tuned;  // what the report is of, with Question::tune
};

Result<Answer> answer(const Question& question);

}  // namespace takt::plan
