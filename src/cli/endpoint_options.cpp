#include "endpoint_options.h"

#include "options.h"

namespace takt {

std::vector<Option> endpoint_options(ServerEndpoint& endpoint, const char* key_variable) {
  const auto take_url = [&endpoint](const std::string& text) {
    endpoint.url = config::trim(text);
    return parse_url(endpoint.url).status();
  };
  const auto take_key = [&endpoint](const std::string& text) -> Status {
    if (!config::is_key(config::trim(text))) {
      return invalid_argument("a key is " + std::string(config::kKeyAccepts));
    }
    endpoint.api_key = config::trim(text);
    return {};
  };
  for (const auto& [name, value] : process_environment()) {
    // No server has a key that this refuses, and the server will say that one is missing.
    if (name == key_variable) static_cast<void>(take_key(value));
  }
  return {
      {"--url", "URL",
       "The server: grpc://, grpcs://, http:// or https://. Default: " + endpoint.url, take_url},
      {"--api-key", "KEY", "The key to send. Default: $" + std::string(key_variable), take_key},
      text_option("--ca-cert", "FILE",
                  "The PEM certificate to trust, in place of the system's authorities",
                  endpoint.ca_cert)};
}

}  // namespace takt
