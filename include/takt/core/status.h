#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "takt/core/check.h"

namespace takt {

enum class StatusCode : uint8_t {
  kOk,
  kInvalidArgument,
  kNotFound,
  kResourceExhausted,
  kUnavailable,
  kDeadlineExceeded,
  kCancelled,
  kInternal,
};

class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(StatusCode code, std::string message) : code_(code), message_(std::move(message)) {}

  bool ok() const { return code_ == StatusCode::kOk; }
  StatusCode code() const { return code_; }
  const std::string& message() const { return message_; }

  // The same fault with "context: " before its message.
  Status within(std::string_view context) const;

 private:
  StatusCode code_ = StatusCode::kOk;
  std::string message_;
};

Status invalid_argument(std::string message);
Status not_found(std::string message);
Status resource_exhausted(std::string message);
Status unavailable(std::string message);
Status deadline_exceeded(std::string message);
Status cancelled(std::string message);
Status internal_error(std::string message);

// A value, or the reason there is none.
template <typename T>
class [[nodiscard]] Result {
 public:
  template <typename U = T>
    requires std::convertible_to<U, T> && (!std::same_as<std::remove_cvref_t<U>, Status>)
  Result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}
  Result(Status status) : status_(std::move(status)) { TAKT_CHECK(!status_.ok()); }

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  T& operator*() & { return *operator->(); }
  const T& operator*() const& { return *operator->(); }
  T&& operator*() && { return std::move(*operator->()); }
  T* operator->() {
    TAKT_CHECK(value_.has_value());
    return &*value_;
  }
  const T* operator->() const {
    TAKT_CHECK(value_.has_value());
    return &*value_;
  }

 private:
  std::optional<T> value_;
  Status status_;
};

}  // namespace takt

#define TAKT_RETURN_IF_ERROR(expression)                                \
  do {                                                                  \
    if (::takt::Status takt_status = (expression); !takt_status.ok()) { \
      return takt_status;                                               \
    }                                                                   \
  } while (false)

#define TAKT_JOIN_TOKENS(a, b) a##b
#define TAKT_JOIN(a, b) TAKT_JOIN_TOKENS(a, b)

// TAKT_ASSIGN_OR_RETURN(const int size, parse_size(text));
// NOLINTBEGIN(bugprone-macro-parentheses): the target may be a declaration
#define TAKT_ASSIGN_OR_RETURN(target, expression)        \
  auto TAKT_JOIN(takt_result_, __LINE__) = (expression); \
  if (!TAKT_JOIN(takt_result_, __LINE__).ok()) {         \
    return TAKT_JOIN(takt_result_, __LINE__).status();   \
  }                                                      \
  target = *std::move(TAKT_JOIN(takt_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
