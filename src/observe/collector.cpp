#include "collector.h"

#include <curl/curl.h>

#include <algorithm>
#include <thread>

namespace takt {
namespace {

using std::chrono::milliseconds;

constexpr long kTimeoutMs = 10'000;  // OpenTelemetry's default
constexpr int kAttempts = 3;

std::string take(char* allocated) {
  std::string text = allocated != nullptr ? allocated : "";
  curl_free(allocated);
  return text;
}

Result<std::string> traces_url(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  const auto part = [&parsed](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, 0);
    return take(text);
  };
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      (part(CURLUPART_SCHEME) != "http" && part(CURLUPART_SCHEME) != "https")) {
    return invalid_argument("otlp-traces-endpoint must look like http://HOST:4318/v1/traces");
  }
  if (part(CURLUPART_PATH) == "/") curl_url_set(parsed.get(), CURLUPART_PATH, "/v1/traces", 0);
  return part(CURLUPART_URL);
}

Result<std::vector<std::string>> header_lines(std::string_view list) {
  // "Expect:" saves a round trip before each large body.
  std::vector<std::string> lines = {"Content-Type: application/json", "Expect:"};
  while (!list.empty()) {
    std::string pair(list.substr(0, list.find(',')));
    list.remove_prefix(std::min(list.size(), pair.size() + 1));
    pair.erase(0, pair.find_first_not_of(' '));
    if (pair.empty()) continue;
    const size_t equals = pair.find('=');
    const std::string name = pair.substr(0, std::min(equals, pair.find(' ')));
    const std::string value = pair.substr(std::min(equals, pair.size() - 1) + 1);
    const std::string line =
        name + ": " + take(curl_easy_unescape(nullptr, value.c_str(), 0, nullptr));
    if (equals == std::string::npos || name.empty() ||
        std::ranges::any_of(line, [](unsigned char c) { return c < ' '; })) {
      return invalid_argument("OTEL_EXPORTER_OTLP_HEADERS must look like name=value,name=value");
    }
    lines.push_back(line);
  }
  return lines;
}

size_t discard(char* /*data*/, size_t /*one*/, size_t size, void* /*unused*/) { return size; }

// libcurl calls it at least once a second.
int give_up(void* patience, curl_off_t /*a*/, curl_off_t /*b*/, curl_off_t /*c*/,
            curl_off_t /*d*/) {
  return static_cast<const Patience*>(patience)->spent() ? 1 : 0;
}

bool may_retry(long status) { return status == 429 || (status >= 502 && status <= 504); }

}  // namespace

Result<Collector> Collector::at(const std::string& url, std::string_view headers) {
  static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
  TAKT_CHECK(initialised == CURLE_OK);
  TAKT_ASSIGN_OR_RETURN(const std::string full_url, traces_url(url));
  TAKT_ASSIGN_OR_RETURN(const std::vector<std::string> lines, header_lines(headers));
  curl_slist* list = nullptr;
  for (const std::string& line : lines) list = curl_slist_append(list, line.c_str());

  Collector collector;
  collector.headers_ = std::shared_ptr<curl_slist>(list, curl_slist_free_all);
  collector.easy_ = std::shared_ptr<void>(curl_easy_init(), curl_easy_cleanup);
  CURL* easy = collector.easy_.get();
  TAKT_CHECK(easy != nullptr);
  curl_easy_setopt(easy, CURLOPT_URL, full_url.c_str());
  curl_easy_setopt(easy, CURLOPT_HTTPHEADER, list);
  curl_easy_setopt(easy, CURLOPT_USERAGENT, "takt");
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, kTimeoutMs);
  // Otherwise giving up on a request waits for its name lookup to end.
  curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, &discard);
  curl_easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, &give_up);
  return collector;
}

Status Collector::send(const std::string& json, const Patience& patience) {
  Status fault = unavailable("the server stopped first");
  for (int attempt = 0; attempt < kAttempts && !patience.spent(); ++attempt) {
    std::this_thread::sleep_for(milliseconds(200) * attempt * attempt);
    const Result<long> status = post(json, patience);
    if (status.ok() && *status / 100 == 2) return {};
    fault = status.ok() ? unavailable("HTTP status " + std::to_string(*status)) : status.status();
    if (status.ok() && !may_retry(*status)) break;
  }
  return fault.within("otlp-traces-endpoint: cannot send spans");
}

Result<long> Collector::post(const std::string& json, const Patience& patience) {
  CURL* easy = easy_.get();
  curl_easy_setopt(easy, CURLOPT_POSTFIELDS, json.c_str());
  curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(json.size()));
  curl_easy_setopt(easy, CURLOPT_XFERINFODATA, &patience);
  if (const CURLcode code = curl_easy_perform(easy); code != CURLE_OK) {
    return unavailable(curl_easy_strerror(code));
  }
  long status = 0;
  curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

}  // namespace takt
