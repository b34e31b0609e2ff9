#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "environment.h"
#include "takt/core/status.h"
#include "takt/core/time.h"
#include "watcher.h"

namespace takt {

// "scheme://host:port", which holds no secret. Empty for a malformed URL.
std::string origin_of(const std::string& url);

std::string escape_url_segment(std::string_view text);

struct HubReply {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string redirect;                        // absolute; empty unless this is one
  std::string origin;                          // that answered

  bool succeeded() const { return status == 200 || status == 206; }
  std::string header(const std::string& name) const;  // empty when absent
};

struct HubRequest {
  std::string url;
  // Hears the body of a successful reply, whose headers are complete. Without it this is a HEAD.
  std::function<Status(const HubReply&, std::string_view)> on_body;
  int64_t offset = 0;
  TimePoint deadline = kNever;
};

// One request at a time over reused connections. It follows no redirect by itself, and sends the
// token to the endpoint's origin alone.
class HttpClient {
 public:
  HttpClient(const HubEnvironment& environment, Watcher& watcher);

  // kUnavailable is a fault that another try might get past.
  Result<HubReply> send(const HubRequest& request);

  bool is_endpoint(const std::string& origin) const { return origin == endpoint_origin_; }

 private:
  struct Exchange;

  void configure(void* easy, Exchange& exchange) const;
  Status run(Exchange& exchange);

  const HubEnvironment& environment_;
  Watcher& watcher_;
  std::string endpoint_origin_;
  std::shared_ptr<void> multi_;  // libcurl's, which holds the connections
};

}  // namespace takt
