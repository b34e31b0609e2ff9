#include "reply.h"

#include <fmt/core.h>

#include "takt/service/generate.h"

namespace takt {
namespace {

int http_status(StatusCode code) {
  switch (code) {
    case StatusCode::kInvalidArgument:
      return 400;
    case StatusCode::kNotFound:
      return 404;
    case StatusCode::kResourceExhausted:
      return 429;
    case StatusCode::kUnavailable:
      return 503;
    case StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

std::string_view error_type(int status) {
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

std::string_view error_code(int status, std::string_view message) {
  if (status == 401) return R"("invalid_api_key")";
  return message.starts_with(kContextError) ? R"("context_length_exceeded")" : "null";
}

}  // namespace

HttpReply error_reply(int status, std::string_view message) {
  return {
      .status = status,
      .body = fmt::format(R"({{"error":{{"message":{},"type":"{}","param":null,"code":{}}}}})",
                          json_string(message), error_type(status), error_code(status, message)),
      .headers = status == 401 ? "WWW-Authenticate: Bearer\r\n" : ""};
}

HttpReply error_reply(const Status& status, Duration retry_after) {
  HttpReply reply = error_reply(http_status(status.code()), status.message());
  if (reply.status == 429 || reply.status == 503) {
    reply.headers = fmt::format("Retry-After: {}\r\n",
                                std::chrono::ceil<std::chrono::seconds>(retry_after).count());
  }
  return reply;
}

std::string json_string(std::string_view text) {
  std::string out = "\"";
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const std::string_view rest = text.substr(i);
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20) {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else if (rest.starts_with("\u0085")) {
      // Python's splitlines(), which event-stream clients use, ends a line at these three too.
      out += "\\u0085";
      i += 1;
    } else if (rest.starts_with("\u2028") || rest.starts_with("\u2029")) {
      out += rest.starts_with("\u2028") ? "\\u2028" : "\\u2029";
      i += 2;
    } else {
      out += c;
    }
  }
  return out + '"';
}

}  // namespace takt
