#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "takt/core/time.h"

#include "takt/core/progress.h"

namespace takt {

// Shows a job's progress on standard error: a bar on a terminal, and otherwise a log line every few
// seconds. A job that ends within a moment shows nothing.
class ProgressBar {
 public:
  explicit ProgressBar(std::string_view verb);
  ~ProgressBar() { erase(); }

  void update(std::string_view what, int64_t done_bytes, int64_t total_bytes);

 private:
  void erase();

  std::string verb_;
  bool terminal_;
  bool drawn_ = false;
  std::string what_;
  TimePoint started_at_;
  int64_t started_bytes_ = 0;
  TimePoint next_at_;
};

// Shows progress on `bar`, and stops the work at a stop signal.
Progress shown_on(ProgressBar& bar);

}  // namespace takt
