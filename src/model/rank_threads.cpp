#include "takt/model/rank_threads.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <utility>

namespace takt {

struct RankThreads::Shared {
  explicit Shared(int32_t ranks) : queues(ranks), running(ranks) {}

  void serve(const Shard& shard) {
    {
      Rank rank{.shard = shard};
      while (const std::shared_ptr<const Job> job = next(shard.rank))
        finish(shard.rank, (*job)(rank));
    }
    const std::scoped_lock lock(mutex);
    --running;
    progressed.notify_one();
  }

  // Null when there will be no more.
  std::shared_ptr<const Job> next(int32_t rank) {
    std::unique_lock lock(mutex);
    posted.wait(lock, [&] { return closed || (fault.ok() && !queues[rank].empty()); });
    return fault.ok() && !queues[rank].empty() ? queues[rank].front() : nullptr;
  }

  void finish(int32_t rank, const Status& status) {
    const std::scoped_lock lock(mutex);
    queues[rank].pop_front();
    if (fault.ok() && !status.ok()) fault = status.within("rank " + std::to_string(rank));
    if (is_settled()) progressed.notify_one();
  }

  bool is_settled() const {
    return !fault.ok() ||
           std::ranges::all_of(queues, [](const auto& jobs) { return jobs.empty(); });
  }

  std::mutex mutex;
  std::condition_variable posted;
  std::condition_variable progressed;
  std::vector<std::deque<std::shared_ptr<const Job>>> queues;  // with the job that is being done
  int32_t running;
  bool closed = false;
  Status fault;
};

RankThreads::RankThreads(int32_t ranks) : shared_(std::make_shared<Shared>(ranks)) {
  for (int32_t rank = 0; rank < ranks; ++rank) {
    threads_.emplace_back(&Shared::serve, shared_, Shard{.rank = rank, .ranks = ranks});
  }
}

RankThreads::~RankThreads() {
  std::unique_lock lock(shared_->mutex);
  shared_->closed = true;
  shared_->posted.notify_all();
  const auto ended = [this] { return shared_->running == 0; };
  shared_->progressed.wait(lock, [&] { return ended() || !shared_->fault.ok(); });
  const bool all_ended = shared_->progressed.wait_for(lock, std::chrono::milliseconds(500), ended);
  lock.unlock();
  std::ranges::for_each(threads_, all_ended ? &std::thread::join : &std::thread::detach);
}

void RankThreads::post(Job job) {
  const auto shared_job = std::make_shared<const Job>(std::move(job));
  const std::scoped_lock lock(shared_->mutex);
  for (auto& jobs : shared_->queues) jobs.push_back(shared_job);
  shared_->posted.notify_all();
}

Status RankThreads::run(Job job) {
  post(std::move(job));
  std::unique_lock lock(shared_->mutex);
  shared_->progressed.wait(lock, [this] { return shared_->is_settled(); });
  return shared_->fault;
}

}  // namespace takt
