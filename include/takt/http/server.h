#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "takt/core/status.h"
#include "takt/service/service.h"
#include "takt/service/tls.h"

namespace takt {

// HTTP/1.1 on one event-driven thread, with OpenAI's routes, health and metrics.
class HttpServer {
 public:
  // `host` is a name or an address. Port 0 picks a free port.
  static Result<std::unique_ptr<HttpServer>> listen(const std::string& host, int port,
                                                    int max_connections, Service& service,
                                                    const std::optional<TlsIdentity>& tls = {});

  virtual ~HttpServer() = default;

  // What `host` resolved to: numeric, with IPv6 in brackets.
  virtual std::string address() const = 0;
  virtual bool is_loopback() const = 0;
  virtual int port() const = 0;
  // Includes those whose answer is complete but not yet written.
  virtual int64_t open_requests() const = 0;
};

}  // namespace takt
