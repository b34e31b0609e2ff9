#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "takt/core/status.h"

namespace takt {

// How a client reaches a server.
struct ServerEndpoint {
  std::string url;
  std::optional<std::string> api_key;
  std::optional<std::string> ca_cert;  // a PEM file's path; unset: the system's authorities
};

struct ServerUrl {
  bool grpc = false;  // otherwise HTTP
  bool tls = false;
  std::string host;  // IPv6 without brackets
  int port = 0;
  std::string path;  // HTTP only: empty, or "/a/b" with no slash at the end

  // HOST:PORT, with IPv6 in brackets.
  std::string authority() const;
};

// grpc://, grpcs://, http:// or https://. A bare HOST:PORT is grpc://. The port defaults to 50051
// for gRPC, and to 80 or 443.
Result<ServerUrl> parse_url(std::string_view url);

// A file of certificates or a private key. A fault starts with `setting` and the path.
Result<std::string> read_pem(std::string_view setting, const std::string& path);

}  // namespace takt
