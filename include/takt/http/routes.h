#pragma once

#include <string>
#include <string_view>

#include "takt/service/service.h"

namespace takt {

struct HttpReply {
  int status = 200;
  std::string body;
  std::string_view content_type = "text/plain; charset=utf-8";
};

// Answers a GET of `target`, without waiting for the engine.
HttpReply route(std::string_view target, Service& service);

}  // namespace takt
