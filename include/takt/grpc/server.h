#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "takt/core/status.h"
#include "takt/service/service.h"
#include "takt/service/tls.h"

namespace takt {

struct GrpcConfig {
  std::string address;  // numeric, with IPv6 in brackets
  int port = 0;         // 0 picks a free one
  int max_connections = 0;
  std::optional<Duration> max_connection_age;
  std::optional<TlsIdentity> tls;
};

// Serves takt.v1.InferenceService, reflection and health. It starts live and not ready.
class GrpcServer {
 public:
  static Result<std::unique_ptr<GrpcServer>> listen(const GrpcConfig& config, Service& service);

  // Cuts off the streams that are still open.
  virtual ~GrpcServer() = default;

  virtual int port() const = 0;
  virtual void set_health(bool live, bool ready) = 0;
  // Includes those whose answer is complete but not yet read.
  virtual int64_t open_streams() const = 0;
};

}  // namespace takt
