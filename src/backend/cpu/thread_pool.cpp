#include "takt/backend/cpu/thread_pool.h"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <system_error>

namespace takt::cpu {
namespace {

// Within a step the next loop comes in microseconds, and waking a thread takes 50 or more.
constexpr std::chrono::microseconds kSpinTime(20);
// Yielding covers the gap between steps, and costs a crowded machine little.
constexpr std::chrono::microseconds kYieldTime(500);

}  // namespace

template <typename Ready>
void ThreadPool::Signal::await(const Ready& ready) {
  if (ready()) return;
  const auto start = std::chrono::steady_clock::now();
  for (auto now = start; now - start < kYieldTime; now = std::chrono::steady_clock::now()) {
    if (now - start > kSpinTime) std::this_thread::yield();
    for (int i = 0; i < 8; ++i) {
      if (ready()) return;
      hwy::Pause();
    }
  }
  // A sleeper is counted before it looks, and notify() is called after the change: one of the two
  // sees the other.
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, ready);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_.load() == 0) return;
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
}

Result<std::unique_ptr<ThreadPool>> ThreadPool::start(int threads) {
  if (threads < 1 || threads > kMaxThreads) {
    return invalid_argument("threads: " + std::to_string(threads) + " is not from 1 to " +
                            std::to_string(kMaxThreads));
  }
  std::unique_ptr<ThreadPool> pool(new ThreadPool(threads));
  try {
    for (int thread = 1; thread < threads; ++thread) {
      pool->workers_.emplace_back(&ThreadPool::work, pool.get(), thread);
    }
  } catch (const std::system_error& error) {
    return resource_exhausted("threads: cannot start " + std::to_string(threads) + ": " +
                              error.what());
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  work_posted_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, const void* body, Call call) {
  if (count <= 0) return;
  if (count == 1 || threads_ == 1) {
    call(body, 0, count, 0);
    return;
  }
  count_ = count;
  body_ = body;
  call_ = call;
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_ = count;
  work_posted_.notify();
  drain(0);
  work_finished_.await([this] { return unfinished_.load() == 0; });
}

void ThreadPool::drain(int thread) {
  int finished = 0;
  int left = unclaimed_.load();
  while (left > 0) {
    // Long ranges first, for long streams from memory; single items last, so that all end together.
    const int taken = std::max(1, left / (2 * threads_));
    if (!unclaimed_.compare_exchange_weak(left, left - taken)) continue;
    call_(body_, count_ - left, count_ - left + taken, thread);
    finished += taken;
    left = unclaimed_.load();
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) work_finished_.notify();
}

void ThreadPool::work(int thread) {
  pthread_setname_np(pthread_self(), "takt-compute");
  while (!stopping_) {
    drain(thread);
    work_posted_.await([this] { return unclaimed_.load() > 0 || stopping_.load(); });
  }
}

}  // namespace takt::cpu
