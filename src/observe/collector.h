#pragma once

#include <memory>
#include <string>

#include "outlet.h"
#include "takt/core/status.h"

namespace takt {

// An OTLP/HTTP endpoint. For one thread at a time. No message holds its URL or its headers, since
// either may have a secret.
class Collector {
 public:
  // A URL with no path gets /v1/traces. `headers` is as OTEL_EXPORTER_OTLP_HEADERS: "a=1,b=x%20y".
  static Result<Collector> at(const std::string& url, std::string_view headers);

  // Tries again, twice, where OTLP allows it.
  Status send(const std::string& json, const Patience& patience);

 private:
  // The HTTP status, or why there was none.
  Result<long> post(const std::string& json, const Patience& patience);

  std::shared_ptr<void> headers_;
  std::shared_ptr<void> easy_;  // keeps the connection open
};

}  // namespace takt
