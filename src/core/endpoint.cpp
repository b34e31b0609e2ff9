#include "takt/core/endpoint.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <system_error>

#include "takt/core/quote.h"

namespace takt {
namespace {

struct Scheme {
  std::string_view prefix;
  bool grpc;
  bool tls;
  int port;
};

constexpr std::array kSchemes = {
    Scheme{"grpc://", true, false, 50051}, Scheme{"grpcs://", true, true, 50051},
    Scheme{"http://", false, false, 80},   Scheme{"https://", false, true, 443},
    Scheme{"", true, false, 50051},
};

bool is_made_of(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(text, [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           punctuation.find(c) != std::string_view::npos;
  });
}

bool read_authority(std::string_view text, ServerUrl& url) {
  if (const size_t colon = text.rfind(':');
      colon != std::string_view::npos && !text.ends_with(']')) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, url.port);
    if (error != std::errc() || stop != end || url.port < 1 || url.port > 65535) return false;
    text = text.substr(0, colon);
  }
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  url.host = bracketed ? text.substr(1, text.size() - 2) : text;
  return !url.host.empty() && is_made_of(url.host, bracketed ? ":." : "._-");
}

}  // namespace

std::string ServerUrl::authority() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return (ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

Result<ServerUrl> parse_url(std::string_view url) {
  // Not quoted, since what comes before it is a password.
  if (url.find('@') != std::string_view::npos) return invalid_argument("a URL may not hold a user");
  const Scheme& scheme = *std::ranges::find_if(
      kSchemes, [&](const Scheme& known) { return url.starts_with(known.prefix); });
  std::string_view rest = url.substr(scheme.prefix.size());
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const size_t slash = std::min(rest.find('/'), rest.size());
  ServerUrl parsed{.grpc = scheme.grpc,
                   .tls = scheme.tls,
                   .port = scheme.port,
                   .path = std::string(rest.substr(slash))};
  const bool path_fits = scheme.grpc ? parsed.path.empty() : is_made_of(parsed.path, "/._-~%:");
  if (path_fits && read_authority(rest.substr(0, slash), parsed)) return parsed;
  return invalid_argument(quote(url) +
                          " is not grpc://, grpcs://, http:// or https:// and then HOST:PORT");
}

Result<std::string> read_pem(std::string_view setting, const std::string& path) {
  constexpr std::streamsize kMaxBytes = 1 << 20;  // a system's whole bundle is a quarter of this
  const auto fault = [&](const std::string& cause) {
    return invalid_argument(std::string(setting) + " " + quote(path) + ": " + cause);
  };
  std::string bytes(kMaxBytes + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.is_open() || file.read(bytes.data(), kMaxBytes + 1).bad()) {
    return fault(std::generic_category().message(errno));
  }
  if (file.gcount() > kMaxBytes) return fault("a PEM file is at most 1MiB");
  bytes.resize(file.gcount());
  if (bytes.find("-----BEGIN ") == std::string::npos) return fault("not in PEM format");
  return bytes;
}

}  // namespace takt
