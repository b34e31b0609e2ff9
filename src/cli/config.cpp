#include <iostream>

#include "command.h"
#include "takt/config/access.h"

namespace takt {
namespace {

void print_tenants(const std::vector<Tenant>& tenants) {
  std::cout << "\n# Tenants: " << tenants.size() << '\n';
  for (const Tenant& tenant : tenants) {
    const auto& limit = tenant.max_concurrent_requests;
    std::cout << "# " << tenant.name << ": keys " << tenant.keys.size()
              << ", max-concurrent-requests " << (limit ? std::to_string(*limit) : "none")
              << ", min-priority " << tenant.min_priority << ", weight " << tenant.weight << '\n';
  }
}

Status print_settings(const SettingSources& sources) {
  TAKT_ASSIGN_OR_RETURN(const LoadedSettings loaded, sources.load());
  TAKT_ASSIGN_OR_RETURN(const AccessConfig access, load_access(loaded.settings));
  for (const std::string& warning : loaded.warnings) std::cerr << "takt: " << warning << '\n';
  std::cout << render_settings(loaded);
  if (access.tenants) print_tenants(*access.tenants);
  return {};
}

}  // namespace

Command config_command() {
  return {.name = "config",
          .summary = "Check serve's arguments; print each setting and its source",
          .takes_settings = true,
          .run = print_settings};
}

}  // namespace takt
