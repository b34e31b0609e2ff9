#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "takt/load/client.h"
#include "takt/load/driver.h"
#include "takt/report/report.h"

namespace takt::load {

struct Experiment {
  ClientConfig client;
  workload::Spec spec;
  report::Judgement judgement;
  Patience patience;
  int32_t warmup = 2;
  int32_t repeat = 1;
  bool find_capacity = false;
  std::optional<std::string> metrics_url;  // unset: /metrics beside an HTTP server's /v1
};

// Runs the experiment against its server. After a fault or an interruption `report` still holds
// what was measured until then.
Status measure(const Experiment& experiment, const OnProgress& on_progress, report::Report& report);

}  // namespace takt::load
