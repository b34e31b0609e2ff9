#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/request.h"
#include "takt/core/status.h"
#include "takt/core/step.h"
#include "takt/core/time.h"
#include "takt/engine/inbox.h"
#include "takt/engine/transfers.h"
#include "takt/engine/types.h"
#include "takt/scheduler/policy.h"
#include "takt/scheduler/scheduler.h"

namespace takt {

// The engine's loop body without its thread, so that tests can run it on virtual time.
class Pipeline {
 public:
  Pipeline(const EngineConfig& config, Backend& backend, EngineListener& listener,
           std::function<TimePoint()> clock = Clock::now,
           std::optional<Policy> policy = std::nullopt);

  // For any thread; Engine describes them.
  Status submit(std::vector<Request> requests);
  void cancel(RequestId id) { inbox_.cancel(id); }
  void reconfigure(const EngineConfig& config) { inbox_.reconfigure(config); }
  EngineStats stats() const;
  BlockTransfers& transfers() { return transfers_; }
  // Whether advance() would do more than let leases expire.
  bool has_work() const { return inbox_.has_work(); }

  // Refuses later submissions and makes run() return. For any thread.
  void close();

  // Makes one transition: takes in the mail, then launches a step if it can, or else collects one.
  // Returns whether any request is left.
  bool advance();

  // Closes, aborts every request and collects the steps in flight.
  void shut_down();

  // Advances whenever there is work, until close() or a fault, and then shuts down.
  void run();

  const Scheduler& scheduler() const { return scheduler_; }

 private:
  TimePoint take_mail();
  void collect();
  void fail(const Status& fault);
  void publish();

  Backend& backend_;
  EngineListener& listener_;
  std::function<TimePoint()> clock_;
  Inbox inbox_;
  Scheduler scheduler_;
  Transfers transfers_;
  Step step_;  // this and result_ are kept for their capacity
  StepResult result_;
};

}  // namespace takt
