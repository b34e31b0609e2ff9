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
// Each thread works through a share of the items from its front, which keeps its memory accesses in
// long runs, and then takes from the back of the others' shares. A loop waits only for items that
// have been claimed, so a worker that is asleep or has no core holds nothing up.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  // `threads` counts the caller.
  static Result<std::unique_ptr<ThreadPool>> start(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }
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

  struct alignas(8) Range {
    int32_t begin;
    int32_t end;
  };

  struct alignas(64) Share {
    std::atomic<Range> unclaimed = Range{0, 0};
  };

  explicit ThreadPool(int threads) : shares_(static_cast<size_t>(threads)) {}
  void run(int count, const void* body, Call call);
  int drain_share(int owner, int thread);
  void drain(int thread);
  void work(int thread);

  std::vector<Share> shares_;  // [thread]
  std::vector<std::thread> workers_;
  Signal work_posted_;
  Signal work_finished_;

  // body_ and call_ are read only with an item claimed, and so while the caller is still waiting.
  alignas(64) std::atomic<uint64_t> loops_ = 0;
  std::atomic<bool> stopping_ = false;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  alignas(64) std::atomic<int> unfinished_ = 0;
};

}  // namespace takt::cpu
