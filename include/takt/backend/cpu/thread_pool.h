#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "takt/core/status.h"

namespace takt::cpu {

// Runs loops of a few microseconds and up on the calling thread and some workers.
//
// Threads claim items as they go, and a loop waits only for claimed items. So a worker that is
// asleep or has lost its core holds nothing up: the others do its share.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  // `threads` counts the caller.
  static Result<std::unique_ptr<ThreadPool>> start(int threads);
  ~ThreadPool();

  int threads() const { return threads_; }
  // How many workers are asleep. All are, soon after the last loop.
  int sleeping() const { return work_posted_.sleepers(); }

  // Calls body(begin, end, thread) on ranges that cover [0, count) once, with `thread` below
  // threads() and not in use by a concurrent call. One thread at a time may start loops.
  template <typename Body>
  void for_ranges(int count, const Body& body) {
    run(count, &body, [](const void* erased, int begin, int end, int thread) {
      (*static_cast<const Body*>(erased))(begin, end, thread);
    });
  }

  // Calls body(index) for each index in [0, count).
  template <typename Body>
  void for_each(int count, const Body& body) {
    for_ranges(count, [&](int begin, int end, int /*thread*/) {
      for (int index = begin; index < end; ++index) body(index);
    });
  }

 private:
  using Call = void (*)(const void* body, int begin, int end, int thread);

  // Waits for a condition on sequentially consistent atomics: spins, then yields, then sleeps.
  class Signal {
   public:
    template <typename Ready>
    void await(const Ready& ready);
    void notify();
    int sleepers() const { return sleepers_.load(); }

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  explicit ThreadPool(int threads) : threads_(threads) {}
  void run(int count, const void* body, Call call);
  void drain(int thread);
  void work(int thread);

  // The loop in progress, in one cache line. Its plain fields are read only with an item claimed,
  // and so while the caller is still waiting.
  alignas(64) std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  int count_ = 0;
  const void* body_ = nullptr;
  Call call_ = nullptr;

  int threads_;
  std::vector<std::thread> workers_;
  alignas(64) Signal work_posted_;
  Signal work_finished_;
};

}  // namespace takt::cpu
