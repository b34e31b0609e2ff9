#include <pthread.h>

#include <utility>

#include "takt/transfer/timers.h"

namespace takt {

TimerThread::TimerThread() : thread_([this] { work(); }) {
  pthread_setname_np(thread_.native_handle(), "takt-transfer");
}

void TimerThread::post_at(TimePoint due, std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  tasks_.emplace(due, std::move(task));
  changed_.notify_one();
}

void TimerThread::stop() {
  decltype(tasks_) dropped;
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    dropped.swap(tasks_);
    changed_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
}

void TimerThread::work() {
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    if (tasks_.empty()) {
      changed_.wait(lock);
    } else if (const TimePoint due = tasks_.begin()->first; due > now()) {
      changed_.wait_until(lock, due);
    } else {
      auto task = tasks_.extract(tasks_.begin());
      lock.unlock();
      task.mapped()();
      task = {};
      lock.lock();
    }
  }
}

}  // namespace takt
