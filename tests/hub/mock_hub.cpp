#include "tests/hub/mock_hub.h"

#include <netinet/in.h>
#include <openssl/sha.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "takt/core/check.h"

namespace takt {
namespace {

std::string header_of(const std::string& head, const std::string& name) {
  const size_t line = head.find("\r\n" + name + ": ");
  if (line == std::string::npos) return {};
  const size_t begin = line + name.size() + 4;
  return head.substr(begin, head.find('\r', begin) - begin);
}

MockHub::Reply content(const std::string& bytes, const std::string& etag,
                       const std::string& range) {
  MockHub::Reply reply{.headers = {{"ETag", "W/\"" + etag + "\""}}, .body = bytes};
  if (range.empty()) return reply;
  const size_t offset = std::stoul(range.substr(range.find('=') + 1));
  reply.status = 206;
  reply.body.erase(0, offset);
  reply.headers["Content-Range"] = "bytes " + std::to_string(offset) + "-" +
                                   std::to_string(bytes.size() - 1) + "/" +
                                   std::to_string(bytes.size());
  return reply;
}

MockHub::Reply error(int status, const std::string& code) {
  return {.status = status, .headers = {{"X-Error-Code", code}}, .body = "An error page"};
}

}  // namespace

std::string sha256_hex(const std::string& bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  std::string hex;
  for (const unsigned char byte : digest) {
    hex += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  }
  return hex;
}

MockHub::MockHub() {
  for (int i = 0; i < 2; ++i) {
    const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    TAKT_CHECK(listener >= 0 && bind(listener, generic, length) == 0 && listen(listener, 16) == 0);
    TAKT_CHECK(getsockname(listener, generic, &length) == 0);
    listeners_.push_back(listener);
    urls_.push_back("http://127.0.0.1:" + std::to_string(ntohs(address.sin_port)));
  }
  acceptors_.emplace_back([this] { accept_all(listeners_[0], false); });
  acceptors_.emplace_back([this] { accept_all(listeners_[1], true); });
}

MockHub::~MockHub() {
  for (const int listener : listeners_) shutdown(listener, SHUT_RDWR);
  acceptors_.clear();
  for (const int listener : listeners_) close(listener);
}

void MockHub::publish(const std::string& commit, Files files) {
  const std::scoped_lock lock(mutex_);
  commit_ = commit;
  files_ = std::move(files);
}

void MockHub::tamper(Tamper tamper) {
  const std::scoped_lock lock(mutex_);
  tamper_ = std::move(tamper);
}

std::vector<MockHub::Request> MockHub::take_requests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void MockHub::accept_all(int listener, bool cdn) {
  std::vector<std::jthread> threads;
  for (int connection = 0; (connection = accept(listener, nullptr, nullptr)) >= 0;) {
    threads.emplace_back([this, connection, cdn] {
      serve(connection, cdn);
      close(connection);
    });
  }
}

void MockHub::serve(int connection, bool cdn) {
  std::string head;
  char byte = 0;
  while (!head.ends_with("\r\n\r\n")) {
    if (read(connection, &byte, 1) != 1) return;
    head += byte;
  }
  Request request{.to_cdn = cdn,
                  .method = head.substr(0, head.find(' ')),
                  .authorization = header_of(head, "Authorization"),
                  .range = header_of(head, "Range")};
  const size_t path = request.method.size() + 1;
  request.path = head.substr(path, head.find_first_of(" ?", path) - path);
  request.file = request.path.substr(request.path.rfind('/') + 1);

  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  Reply reply = answer(request);
  if (tamper_) tamper_(request, reply);
  lock.unlock();

  reply.headers.emplace("Content-Length", std::to_string(reply.body.size()));
  std::string out = "HTTP/1.1 " + std::to_string(reply.status) + " Mock\r\nConnection: close\r\n";
  for (const auto& [name, value] : reply.headers)
    out.append(name).append(": ").append(value) += "\r\n";
  out += "\r\n";
  if (request.method == "GET") out += reply.body.substr(0, reply.cut_after);
  if (!reply.silent) send(connection, out.data(), out.size(), MSG_NOSIGNAL);
  if (reply.silent || reply.stall) recv(connection, &byte, 1, 0);
}

MockHub::Reply MockHub::answer(const Request& request) {
  const bool resolves = request.path.find("/resolve/") != std::string::npos;
  if (resolves && request.path.find("/acme/tiny/") == std::string::npos) {
    return error(401, "RepoNotFound");
  }
  if (request.path.find("/resolve/missing/") != std::string::npos) {
    return error(404, "RevisionNotFound");
  }
  const auto file = files_.find(request.file);
  if (file == files_.end()) return error(404, "EntryNotFound");
  const std::string& bytes = file->second;
  const bool large = request.file.ends_with(".safetensors");
  // The etag of a small file is a git hash, which takt treats as a mere name.
  const std::string etag = sha256_hex(bytes).substr(0, large ? 64 : 40);
  if (!resolves) return content(bytes, request.to_cdn ? "of-the-cdn" : etag, request.range);

  Reply reply{.status = large ? 302 : 307, .body = "Redirecting"};
  reply.headers["X-Repo-Commit"] = commit_;
  reply.headers["X-Linked-ETag"] = "\"" + etag + "\"";
  reply.headers["Location"] = large ? urls_[1] + "/" + request.file + "?signature=secret"
                                    : "/api/resolve-cache/" + request.file;
  if (large) reply.headers["X-Linked-Size"] = std::to_string(bytes.size());
  return reply;
}

}  // namespace takt
