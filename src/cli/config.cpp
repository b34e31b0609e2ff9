#include <iostream>

#include "command.h"
#include "takt/config/access.h"

namespace takt {
namespace {

Status print_settings(const SettingSources& sources) {
  TAKT_ASSIGN_OR_RETURN(const LoadedSettings loaded, sources.load());
  TAKT_RETURN_IF_ERROR(load_access(loaded.settings).status());
  for (const std::string& warning : loaded.warnings) std::cerr << "takt: " << warning << '\n';
  std::cout << render_settings(loaded);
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
