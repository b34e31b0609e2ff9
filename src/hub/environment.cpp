#include "environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <string_view>

#include "takt/core/quote.h"

namespace takt {
namespace {

namespace fs = std::filesystem;

// The first that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

// Empty for a user who has none.
std::string home_folder() {
  if (std::string home = variable({"HOME"}); !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? entry.pw_dir : "";
}

// No shell expands the "~" in a unit file or a container's settings.
fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = variable(names);
  if (value.empty()) return fallback;
  return value == "~" || value.starts_with("~/") ? home_folder() + value.substr(1) : value;
}

fs::path inside(const fs::path& folder, std::string_view name) {
  return folder.empty() ? folder : folder / name;
}

bool is_true(std::string value) {
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

Result<std::string> read_token(const fs::path& file) {
  constexpr size_t kMaxBytes = 8192;
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const std::string source = token.empty() ? file.string() : "HF_TOKEN";
  if (token.empty()) {
    token.resize(kMaxBytes);
    token.resize(std::ifstream(file).read(token.data(), kMaxBytes).gcount());
  }
  constexpr std::string_view kSpace = " \t\r\n";
  token.erase(token.find_last_not_of(kSpace) + 1);
  token.erase(0, token.find_first_not_of(kSpace));
  // It goes into a header line.
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    return invalid_argument(source + ": a token is one word of printable ASCII");
  }
  return token;
}

Result<Duration> read_stall_timeout() {
  const std::string text = variable({"HF_HUB_DOWNLOAD_TIMEOUT"});
  if (text.empty()) return std::chrono::seconds(30);
  int64_t seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || end != text.data() + text.size() || seconds < 1) {
    return invalid_argument("HF_HUB_DOWNLOAD_TIMEOUT: " + quote(text) +
                            " is not a positive whole number of seconds");
  }
  return std::min<std::chrono::seconds>(std::chrono::seconds(seconds), std::chrono::hours(24));
}

}  // namespace

Result<HubEnvironment> HubEnvironment::read() {
  HubEnvironment out;
  const fs::path caches = path_variable({"XDG_CACHE_HOME"}, inside(home_folder(), ".cache"));
  const fs::path hf_home = path_variable({"HF_HOME"}, inside(caches, "huggingface"));
  out.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, inside(hf_home, "hub"));
  if (out.cache.empty()) {
    return invalid_argument("this user has no home folder for the model cache: set HF_HOME");
  }
  TAKT_ASSIGN_OR_RETURN(out.token,
                        read_token(path_variable({"HF_TOKEN_PATH"}, inside(hf_home, "token"))));
  TAKT_ASSIGN_OR_RETURN(out.stall_timeout, read_stall_timeout());
  out.offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));

  out.endpoint = variable({"HF_ENDPOINT"});
  if (out.endpoint.empty()) out.endpoint = "https://huggingface.co";
  out.endpoint.erase(out.endpoint.find_last_not_of('/') + 1);
  if (!out.endpoint.starts_with("https://") && !out.endpoint.starts_with("http://")) {
    return invalid_argument("HF_ENDPOINT must begin with https:// or http://");
  }

  out.ca_folder = variable({"SSL_CERT_DIR"});
  const std::string bundle = variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  std::error_code ignored;
  (fs::is_directory(bundle, ignored) ? out.ca_folder : out.ca_file) = bundle;
  return out;
}

}  // namespace takt
