#include "takt/http/routes.h"

namespace takt {

HttpReply route(std::string_view target, Service& service) {
  const std::string_view path = target.substr(0, target.find('?'));
  if (path == "/metrics") {
    return {.body = service.render_metrics(),
            .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  }
  if (path == "/health") {
    const Status ready = service.readiness();
    if (ready.ok()) return {.body = "ready\n"};
    return {.status = 503, .body = ready.message() + "\n"};
  }
  if (path == "/health/live") {
    if (service.state() != Service::State::kFailed) return {.body = "live\n"};
    return {.status = 503, .body = service.readiness().message() + "\n"};
  }
  return {.status = 404,
          .body =
              "This port serves /metrics, /health and /health/live. Generation is on the gRPC "
              "port.\n"};
}

}  // namespace takt
