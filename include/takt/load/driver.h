#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "takt/load/client.h"
#include "takt/report/record.h"
#include "takt/workload/workload.h"

namespace takt::load {

struct Patience {
  Duration deadline = std::chrono::minutes(10);  // from when a request is due, over all attempts
  int32_t retries = 0;                           // after a refusal or a failed connection
  double cancel_fraction = 0;                    // of users, who leave half-way through the answer
};

struct RunProgress {
  std::string_view name;
  int64_t total = 0;
  int64_t ended = 0;
  int64_t open = 0;
  int64_t errors = 0;
};

// Called about ten times a second. Returning false cancels what is open and ends the run.
using OnProgress = std::function<bool(const RunProgress&)>;

class Driver {
 public:
  Driver(Client& client, OnProgress on_progress)
      : client_(client), on_progress_(std::move(on_progress)) {}

  // Has a record for each request that it sent. With `give_up`, it sends no more once the run
  // cannot pass that judgement and has seconds still to go.
  report::Run run(const workload::Workload& workload, const Patience& patience,
                  const std::optional<report::Judgement>& give_up = std::nullopt);

  bool interrupted() const { return interrupted_; }
  // The most by which it has overslept, during which tokens went unstamped.
  Duration longest_stall() const { return longest_stall_; }

 private:
  class Session;

  Client& client_;
  OnProgress on_progress_;
  uint64_t next_call_ = 0;
  bool interrupted_ = false;
  Duration longest_stall_{};
};

}  // namespace takt::load
