#pragma once

#include <functional>
#include <string>
#include <vector>

#include "takt/core/status.h"
#include "takt/core/time.h"

namespace takt::cuda {

// Runs command[0] and returns the start of its standard output. The error is kUnavailable if it
// cannot start, kInternal if it fails, and kDeadlineExceeded or kCancelled if it had to be killed.
Result<std::string> run_child(std::vector<std::string> command, Duration limit,
                              const std::function<bool()>& keep_going);

}  // namespace takt::cuda
