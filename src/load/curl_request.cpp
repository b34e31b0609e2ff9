#include "curl_request.h"

#include <fmt/core.h>

#include <algorithm>

#include "takt/core/quote.h"
#include "transports.h"

namespace takt::load {
namespace {

constexpr size_t kMaxReplyBytes = size_t{64} << 20;

size_t collect(char* data, size_t /*one*/, size_t size, void* context) {
  auto& body = *static_cast<std::string*>(context);
  body.append(data, size);
  return body.size() <= kMaxReplyBytes ? size : 0;
}

}  // namespace

CurlRequest::CurlRequest(const ServerEndpoint& credentials, const std::string& url,
                         std::string body, Duration timeout, Receiver receiver, void* context)
    : easy_(curl_easy_init()), body_(std::move(body)) {
  TAKT_CHECK(easy_ != nullptr);
  curl_easy_setopt(easy_, CURLOPT_URL, url.c_str());
  // A proxy set for downloads would otherwise be measured along with the server.
  curl_easy_setopt(easy_, CURLOPT_PROXY, "");
  // Over HTTP/2 streams would queue here, unseen, beyond the server's limit for a connection.
  curl_easy_setopt(easy_, CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  curl_easy_setopt(easy_, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy_, CURLOPT_TIMEOUT_MS,
                   std::max(static_cast<long>(to_milliseconds(timeout)), 1L));
  curl_easy_setopt(easy_, CURLOPT_ERRORBUFFER, detail_.data());
  curl_easy_setopt(easy_, CURLOPT_WRITEFUNCTION, receiver);
  curl_easy_setopt(easy_, CURLOPT_WRITEDATA, context);
  curl_easy_setopt(easy_, CURLOPT_PRIVATE, context);
  if (!body_.empty()) {
    headers_ = curl_slist_append(headers_, "Content-Type: application/json");
    headers_ = curl_slist_append(headers_, "Expect:");  // saves a round trip on a long prompt
    curl_easy_setopt(easy_, CURLOPT_POSTFIELDS, body_.c_str());
    curl_easy_setopt(easy_, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body_.size()));
  }
  if (credentials.api_key) {
    headers_ = curl_slist_append(
        headers_, fmt::format("Authorization: Bearer {}", *credentials.api_key).c_str());
  }
  curl_easy_setopt(easy_, CURLOPT_HTTPHEADER, headers_);
  if (credentials.ca_cert) {
    curl_easy_setopt(easy_, CURLOPT_CAINFO, credentials.ca_cert->c_str());
    curl_easy_setopt(easy_, CURLOPT_CAPATH, nullptr);
  }
}

CurlRequest::~CurlRequest() {
  curl_easy_cleanup(easy_);
  curl_slist_free_all(headers_);
}

int64_t CurlRequest::status() const {
  long status = 0;
  curl_easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::string CurlRequest::fault(CURLcode code) const {
  return detail_[0] != 0 ? detail_.data() : curl_easy_strerror(code);
}

Result<Reply> fetch(const ServerEndpoint& credentials, const std::string& url, std::string body) {
  Reply reply;
  const CurlRequest request(credentials, url, std::move(body), kProbeTimeout, collect, &reply.body);
  if (const CURLcode code = curl_easy_perform(request.handle()); code != CURLE_OK) {
    return unavailable(fmt::format("no reply from {}: {}", url, quote(request.fault(code))));
  }
  reply.status = request.status();
  return reply;
}

Result<std::string> root_url(const std::string& url) {
  TAKT_ASSIGN_OR_RETURN(ServerUrl parsed, parse_url(url));
  if (parsed.grpc) return invalid_argument(quote(url) + " is not http:// or https://");
  if (parsed.path.ends_with("/v1")) parsed.path.resize(parsed.path.size() - 3);
  return fmt::format("{}://{}{}", parsed.tls ? "https" : "http", parsed.authority(), parsed.path);
}

}  // namespace takt::load
