#include "takt/core/status.h"

namespace takt {

Status Status::within(std::string_view context) const {
  if (ok()) return *this;
  return {code_, std::string(context) + ": " + message_};
}

Status invalid_argument(std::string message) {
  return {StatusCode::kInvalidArgument, std::move(message)};
}

Status not_found(std::string message) { return {StatusCode::kNotFound, std::move(message)}; }

Status resource_exhausted(std::string message) {
  return {StatusCode::kResourceExhausted, std::move(message)};
}

Status unavailable(std::string message) { return {StatusCode::kUnavailable, std::move(message)}; }

Status deadline_exceeded(std::string message) {
  return {StatusCode::kDeadlineExceeded, std::move(message)};
}

Status cancelled(std::string message) { return {StatusCode::kCancelled, std::move(message)}; }

Status internal_error(std::string message) { return {StatusCode::kInternal, std::move(message)}; }

}  // namespace takt
