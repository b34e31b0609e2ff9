#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace takt {

std::string sha256_hex(const std::string& bytes);

// The Hugging Face hub and its CDN, on two loopback ports. It has one model, "acme/tiny".
// Safetensors are redirected to the CDN, and other files by a relative 307 within the hub.
class MockHub {
 public:
  struct Request {
    bool to_cdn = false;
    std::string method;
    std::string path;
    std::string file;
    std::string authorization;
    std::string range;
  };

  struct Reply {
    int status = 200;
    std::map<std::string, std::string> headers;  // Content-Length defaults to the body's
    std::string body;
    size_t cut_after = std::string::npos;  // bytes of the body
    bool stall = false;                    // then wait for the client to hang up
    bool silent = false;                   // send nothing, and stall
  };

  using Files = std::map<std::string, std::string>;
  using Tamper = std::function<void(const Request&, Reply&)>;

  MockHub();
  ~MockHub();

  std::string endpoint() const { return urls_[0]; }

  // Makes `commit` the head of every branch but "missing".
  void publish(const std::string& commit, Files files);

  // Changes each later reply. Calls never overlap.
  void tamper(Tamper tamper);

  // Those since the last call.
  std::vector<Request> take_requests();

 private:
  void accept_all(int listener, bool cdn);
  void serve(int connection, bool cdn);
  Reply answer(const Request& request);

  std::mutex mutex_;
  std::string commit_;
  Files files_;
  Tamper tamper_;
  std::vector<Request> requests_;
  std::vector<std::string> urls_;
  std::vector<int> listeners_;
  std::vector<std::jthread> acceptors_;
};

}  // namespace takt
