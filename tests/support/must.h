#pragma once

#include <stdexcept>
#include <utility>

#include "takt/core/status.h"

namespace takt {

// For set-up that is not what a test is about. The exception fails the test with the message.
inline void must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T must(Result<T> result) {
  must(result.status());
  return *std::move(result);
}

}  // namespace takt
