#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "takt/core/status.h"
#include "takt/service/generate.h"

namespace takt {

struct AccessConfig;

// Says whose a key is. It starts open to all. Thread-safe.
class Access {
 public:
  Access();

  // A tenant keeps its index, and with that its cached prefixes, for as long as it keeps its name.
  void configure(const AccessConfig& config);

  // Each takes the authorization header, which may be empty. A transport answers any fault as
  // unauthenticated.
  Result<Caller> identify(std::string_view authorization) const;
  Status check_admin(std::string_view authorization) const;
  Status check_prefill(std::string_view authorization) const;

 private:
  struct Keys;

  std::shared_ptr<const Keys> keys() const;

  mutable std::mutex mutex_;
  std::shared_ptr<const Keys> keys_;
  std::map<std::string, int32_t> indices_;
};

// Holds each tenant to its max-concurrent-requests. It belongs to the thread that calls the sinks,
// so a client that has seen the end of one request always finds that request's place free.
class TenantPlaces {
 public:
  // Wraps `sink` so that closing it frees the place.
  Status take(const Caller& caller, std::shared_ptr<ResponseSink>& sink);

 private:
  std::map<int32_t, int32_t> open_;
};

}  // namespace takt
