#include "takt/backend/cpu/thread_pool.h"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <system_error>

namespace takt::cpu {
namespace {

// Within a step the next loop comes in microseconds, and waking a thread takes tens of them.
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
  if (count == 1 || threads() == 1) {
    call(body, 0, count, 0);
    return;
  }
  body_ = body;
  call_ = call;
  unfinished_.store(count, std::memory_order_relaxed);
  int32_t begin = 0;
  for (int thread = 0; thread < threads(); ++thread) {
    const int32_t end = begin + (count / threads()) + (thread < count % threads() ? 1 : 0);
    shares_[thread].unclaimed.store({begin, end}, std::memory_order_release);
    begin = end;
  }
  ++loops_;
  work_posted_.notify();
  drain(0);
  work_finished_.await([this] { return unfinished_.load() == 0; });
}

// Returns how many items it ran.
int ThreadPool::drain_share(int owner, int thread) {
  std::atomic<Range>& unclaimed = shares_[owner].unclaimed;
  int finished = 0;
  Range left = unclaimed.load();
  while (left.begin < left.end) {
    // Long ranges first and single items last, so that the threads finish together.
    const int32_t count = std::max(1, (left.end - left.begin) / 4);
    const int32_t begin = owner == thread ? left.begin : left.end - count;
    const Range rest = owner == thread ? Range{begin + count, left.end} : Range{left.begin, begin};
    if (!unclaimed.compare_exchange_weak(left, rest)) continue;
    call_(body_, begin, begin + count, thread);
    finished += count;
    left = unclaimed.load();
  }
  return finished;
}

void ThreadPool::drain(int thread) {
  for (int i = 0; i < threads(); ++i) {
    const int finished = drain_share((thread + i) % threads(), thread);
    if (finished > 0 && unfinished_.fetch_sub(finished) == finished) {
      work_finished_.notify();
      return;
    }
  }
}

void ThreadPool::work(int thread) {
  pthread_setname_np(pthread_self(), "takt-compute");
  while (!stopping_) {
    const uint64_t seen = loops_.load();
    drain(thread);
    work_posted_.await([&] { return loops_.load() != seen || stopping_.load(); });
  }
}

}  // namespace takt::cpu
