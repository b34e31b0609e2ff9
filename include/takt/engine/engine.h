#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/ids.h"
#include "takt/core/request.h"
#include "takt/core/status.h"
#include "takt/engine/transfer.h"
#include "takt/engine/types.h"

namespace takt {

class Pipeline;

// The thread that runs the pipeline. Any thread may call it, and no call waits for a step.
class Engine {
 public:
  // `backend` and `listener` must outlive the engine.
  Engine(const EngineConfig& config, Backend& backend, EngineListener& listener);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Aborts what is left with kUnavailable and waits for the steps in flight.
  ~Engine();

  // Takes all of `requests` or none. Each one taken ends in a Released event. Refuses with
  // kInvalidArgument what could never fit or reuses an id not yet released, with kResourceExhausted
  // when the queue is full (an empty one takes anything valid), and with kUnavailable after a
  // fault. One that could not start in time is aborted with kResourceExhausted before the next
  // step.
  Status submit(std::vector<Request> requests);

  // Does nothing for an id that is unknown or has ended.
  void cancel(RequestId id);

  // Changes the live limits: at once for submissions, and for the scheduler before its next step.
  // The back end's buffers must hold them. The pool, prefix caching and `cost` stay as they were.
  // No request is lost: sequences over max_num_seqs are preempted, and those that wait keep the
  // max_queue_time they came with.
  void reconfigure(const EngineConfig& config);

  EngineStats stats() const;

  // Lives as long as the engine. It refuses everything without a BlockStore or prefix caching.
  BlockTransfers& transfers();

 private:
  std::unique_ptr<Pipeline> pipeline_;
  std::thread thread_;
};

}  // namespace takt
