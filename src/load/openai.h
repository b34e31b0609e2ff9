#pragma once

#include <string>

#include "takt/load/client.h"

namespace takt::load {

// How to ask one OpenAI-compatible server for a stream.
struct OpenAiRoute {
  ServerInfo info;
  std::string url;
  bool chat = false;
  std::string fixed_fields;  // the members of the body that all requests share

  std::string body(const Call& call) const;
};

Result<OpenAiRoute> probe_openai(const ClientConfig& config);

}  // namespace takt::load
