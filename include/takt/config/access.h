#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "takt/core/status.h"

namespace takt {

struct Settings;

struct Tenant {
  std::string name;
  std::vector<std::string> keys;  // at least one
  std::optional<int32_t> max_concurrent_requests;
  int32_t min_priority = 0;
  double weight = 1;

  bool operator==(const Tenant&) const = default;
};

// Who may use the server. No key occurs twice in it.
struct AccessConfig {
  std::optional<std::string> api_key;
  std::optional<std::string> admin_key;
  std::optional<std::string> prefill_key;      // only on a prefill server
  std::optional<std::vector<Tenant>> tenants;  // an empty list still shuts out those with no key

  bool needs_key() const { return api_key || tenants; }
  bool operator==(const AccessConfig&) const = default;
};

// Reads the tenants file, if there is one. A fault gives the line and never a key.
Result<AccessConfig> load_access(const Settings& settings);

}  // namespace takt
