#include "http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <utility>

namespace takt {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string take(char* allocated) {
  std::string text = allocated != nullptr ? allocated : "";
  curl_free(allocated);
  return text;
}

// libcurl's detailed messages are left out, since they can quote a proxy's password.
Status transfer_error(CURLcode code, const std::string& origin) {
  const std::string message = origin + ": " + curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    return invalid_argument(message +
                            ". The first of REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE and SSL_CERT_FILE "
                            "that is set must name a file with the authority's certificate");
  }
  return unavailable(message);
}

}  // namespace

std::string origin_of(const std::string& url) {
  const Owned<CURLU> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  const auto part = [&parsed](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    return take(text);
  };
  return part(CURLUPART_SCHEME) + "://" + part(CURLUPART_HOST) + ":" + part(CURLUPART_PORT);
}

std::string escape_url_segment(std::string_view text) {
  return take(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())));
}

std::string HubReply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

// One request's state, which libcurl's callbacks share.
struct HttpClient::Exchange {
  const HubRequest& request;
  CURL* easy;
  HubReply reply;
  Status fault;  // why a callback ended the transfer
  TimePoint heard_at = Clock::now();
  size_t discarded_bytes = 0;

  void read_headers() {
    if (reply.status != 0) return;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &reply.status);
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(easy, CURLH_HEADER, -1, header)) != nullptr) {
      std::string name = header->name;
      for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
      reply.headers.emplace(std::move(name), header->value);
    }
  }

  static size_t on_data(char* data, size_t /*one*/, size_t size, void* self) {
    constexpr size_t kMaxErrorPageBytes = 1 << 20;
    auto& exchange = *static_cast<Exchange*>(self);
    exchange.read_headers();
    if (exchange.reply.succeeded()) {
      exchange.fault = exchange.request.on_body(exchange.reply, {data, size});
    } else {
      exchange.discarded_bytes += size;
    }
    if (exchange.discarded_bytes > kMaxErrorPageBytes) {
      exchange.fault = unavailable(exchange.reply.origin + " sent an endless error page");
    }
    exchange.heard_at = Clock::now();
    return exchange.fault.ok() ? size : CURL_WRITEFUNC_ERROR;
  }
};

HttpClient::HttpClient(const HubEnvironment& environment, Watcher& watcher)
    : environment_(environment), watcher_(watcher) {
  static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
  TAKT_CHECK(initialised == CURLE_OK);
  endpoint_origin_ = origin_of(environment.endpoint);
  multi_ = std::shared_ptr<void>(curl_multi_init(), curl_multi_cleanup);
  TAKT_CHECK(multi_ != nullptr);
}

void HttpClient::configure(void* easy, Exchange& exchange) const {
  const HubRequest& request = exchange.request;
  curl_easy_setopt(easy, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(easy, CURLOPT_USERAGENT, "takt");
  curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "identity");  // sizes and ranges are the file's
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  // Otherwise giving up on a request waits for its name lookup to end.
  curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(easy, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, &Exchange::on_data);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &exchange);
  if (request.offset > 0) {
    curl_easy_setopt(easy, CURLOPT_RANGE, (std::to_string(request.offset) + "-").c_str());
  }
  if (!environment_.token.empty() && is_endpoint(exchange.reply.origin)) {
    curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, environment_.token.c_str());
  }
  if (!environment_.ca_file.empty()) {
    curl_easy_setopt(easy, CURLOPT_CAINFO, environment_.ca_file.c_str());
    curl_easy_setopt(easy, CURLOPT_PROXY_CAINFO, environment_.ca_file.c_str());
  }
  if (!environment_.ca_folder.empty()) {
    curl_easy_setopt(easy, CURLOPT_CAPATH, environment_.ca_folder.c_str());
    curl_easy_setopt(easy, CURLOPT_PROXY_CAPATH, environment_.ca_folder.c_str());
  }
}

Status HttpClient::run(Exchange& exchange) {
  const std::string& origin = exchange.reply.origin;
  for (;;) {
    int count = 0;
    if (const CURLMcode code = curl_multi_perform(multi_.get(), &count); code != CURLM_OK) {
      return internal_error(std::string("libcurl: ") + curl_multi_strerror(code));
    }
    if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count)) {
      TAKT_RETURN_IF_ERROR(exchange.fault);
      return done->data.result == CURLE_OK ? Status() : transfer_error(done->data.result, origin);
    }
    if (Clock::now() >=
        std::min(exchange.request.deadline, exchange.heard_at + environment_.stall_timeout)) {
      return unavailable(origin + " sent nothing for too long (see HF_HUB_DOWNLOAD_TIMEOUT)");
    }
    TAKT_RETURN_IF_ERROR(watcher_.tick());
    curl_multi_poll(multi_.get(), nullptr, 0, Watcher::kInterval.count() / 2, nullptr);
  }
}

Result<HubReply> HttpClient::send(const HubRequest& request) {
  const Owned<CURL> easy(curl_easy_init(), curl_easy_cleanup);
  TAKT_CHECK(easy != nullptr);
  Exchange exchange{.request = request, .easy = easy.get()};
  exchange.reply.origin = origin_of(request.url);
  if (exchange.reply.origin.empty()) return invalid_argument("HF_ENDPOINT gives a malformed URL");
  configure(easy.get(), exchange);
  curl_multi_add_handle(multi_.get(), easy.get());
  const Status status = run(exchange);
  curl_multi_remove_handle(multi_.get(), easy.get());
  TAKT_RETURN_IF_ERROR(status);

  exchange.read_headers();
  char* redirect = nullptr;
  curl_easy_getinfo(easy.get(), CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) exchange.reply.redirect = redirect;
  return std::move(exchange.reply);
}

}  // namespace takt
