#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "takt/core/status.h"
#include "takt/service/task_pool.h"

namespace takt {

// The threads that render templates and tokenize. Large requests have threads and a memory budget
// of their own, so that a small one does not wait for them.
class TextWorkers {
 public:
  // `bytes` is the memory that the task holds while it waits.
  Status post(int64_t bytes, std::function<void()> task);

 private:
  struct Lane {
    std::atomic<int64_t> waiting_bytes = 0;
    TaskPool threads{2, "takt-tokenize"};
  };

  Lane small_;
  Lane large_;
};

}  // namespace takt
