#pragma once

#include <filesystem>
#include <string>

#include "takt/core/status.h"
#include "takt/core/time.h"

namespace takt {

// The variables that Hugging Face's own tools read. libcurl reads the proxy variables itself.
struct HubEnvironment {
  std::string endpoint;  // without a final slash
  std::string token;     // empty for none; never goes into a message
  std::filesystem::path cache;
  bool offline = false;
  Duration stall_timeout{};
  std::string ca_file;  // both are empty for the system's
  std::string ca_folder;

  static Result<HubEnvironment> read();
};

}  // namespace takt
