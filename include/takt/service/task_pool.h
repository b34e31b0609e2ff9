#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace takt {

// Starts tasks in the order they were posted. Its users bound how many they post.
class TaskPool {
 public:
  // `name` is what `top -H` shows: at most 15 characters.
  TaskPool(int threads, const char* name);
  // Runs what is left first.
  ~TaskPool();

  void post(std::function<void()> task);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace takt
