#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "takt/core/status.h"
#include "takt/service/service.h"

namespace takt {

// Serves takt.v1.InferenceService, reflection and health. It starts live and not ready.
class GrpcServer {
 public:
  // `address` is numeric, with IPv6 in brackets. Port 0 picks a free port.
  static Result<std::unique_ptr<GrpcServer>> listen(const std::string& address, int port,
                                                    int64_t max_request_bytes, Service& service);

  // Cuts off the streams that are still open.
  virtual ~GrpcServer() = default;

  virtual int port() const = 0;
  virtual void set_health(bool live, bool ready) = 0;
  // Includes those whose answer is complete but not yet read.
  virtual int64_t open_streams() const = 0;
};

}  // namespace takt
