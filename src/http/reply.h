#pragma once

#include <string>
#include <string_view>

#include "takt/core/status.h"
#include "takt/core/time.h"

namespace takt {

struct HttpReply {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
  std::string headers;  // whole lines, never holding a client's text
};

// In OpenAI's shape.
HttpReply error_reply(int status, std::string_view message);
HttpReply error_reply(const Status& status, Duration retry_after);

// As a JSON string. `text` is valid UTF-8.
std::string json_string(std::string_view text);

}  // namespace takt
