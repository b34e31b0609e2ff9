#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "takt/core/status.h"
#include "takt/model/model.h"
#include "takt/model/ops.h"

namespace takt {

// What belongs to one rank. Only its thread touches it, and that thread destroys it.
struct Rank {
  Shard shard;
  std::unique_ptr<Ops> ops;
  std::unique_ptr<Model> model;
};

// A thread for each rank, which all do the same jobs in the same order. For one caller at a time.
//
// Once a rank has failed, the others may wait for it in a collective for ever. So nothing waits for
// them after that, and a job must own whatever it uses.
class RankThreads {
 public:
  using Job = std::function<Status(Rank&)>;

  explicit RankThreads(int32_t ranks);
  RankThreads(const RankThreads&) = delete;
  RankThreads& operator=(const RankThreads&) = delete;

  // After a failure it gives the threads a moment to end, and leaves behind those that have not.
  ~RankThreads();

  void post(Job job);

  // Posts the job, and waits until every rank has done it or any has failed, now or before.
  Status run(Job job);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  std::vector<std::thread> threads_;
};

}  // namespace takt
