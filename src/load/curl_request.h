#pragma once

#include <curl/curl.h>

#include <array>
#include <memory>
#include <string>

#include "takt/core/endpoint.h"
#include "takt/core/time.h"

namespace takt::load {

// An HTTP request made ready, for its owner to perform. With a body it is a POST.
class CurlRequest {
 public:
  using Receiver = size_t (*)(char* data, size_t one, size_t size, void* context);

  CurlRequest(const ServerEndpoint& credentials, const std::string& url, std::string body,
              Duration timeout, Receiver receiver, void* context);
  CurlRequest(const CurlRequest&) = delete;
  CurlRequest& operator=(const CurlRequest&) = delete;
  ~CurlRequest();

  CURL* handle() const { return easy_; }
  // 0 until the reply begins.
  int64_t status() const;
  std::string fault(CURLcode code) const;

 private:
  CURL* easy_;
  curl_slist* headers_ = nullptr;
  std::string body_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
};

struct Reply {
  int64_t status = 0;
  std::string body;
};

// Blocks. Any status is a reply; a fault is one of the connection.
Result<Reply> fetch(const ServerEndpoint& credentials, const std::string& url,
                    std::string body = "");

// An http:// or https:// URL without the "/v1" that OpenAI's clients want at its end.
Result<std::string> root_url(const std::string& url);

}  // namespace takt::load
