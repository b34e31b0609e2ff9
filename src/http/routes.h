#pragma once

#include <memory>
#include <optional>
#include <string>

#include "outbox.h"
#include "takt/core/time.h"
#include "takt/service/service.h"

namespace takt {

struct HttpRequest {
  std::string method;  // GET for a HEAD
  std::string target;
  std::optional<std::string> request_id;  // from X-Request-Id
  std::optional<std::string> traceparent;
  std::string authorization;
  std::string body;
  Status refusal;  // why the body was not read: too large (kInvalidArgument), or overload
  TimePoint arrived_at;
};

// Answers through `outbox`, now or later, without waiting for the engine.
void route(const HttpRequest& request, Service& service, const std::shared_ptr<Outbox>& outbox);

}  // namespace takt
