#include "takt/http/server.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>
#include <optional>
#include <thread>
#include <utility>

#include "takt/core/quote.h"
#include "takt/http/routes.h"

namespace takt {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr int kMaxConnections = 1024;
constexpr uint32_t kMaxHeaderBytes = 16 << 10;
constexpr uint64_t kMaxBodyBytes = 16 << 10;  // no route reads one
// For each request and each reply. Above the 60 s for which balancers keep an idle connection, so
// that they close it first.
constexpr std::chrono::seconds kTimeout{120};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, Service& service, int& count)
      : stream_(std::move(socket)), service_(service), count_(count) {
    ++count_;
  }
  ~Connection() { --count_; }

  void read() {
    http::request_parser<http::string_body>& parser = parser_.emplace();
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(kMaxBodyBytes);
    stream_.expires_after(kTimeout);
    http::async_read(
        stream_, buffer_, parser,
        [self = shared_from_this(), &parser](const ErrorCode& error, size_t /*bytes*/) {
          self->on_read(error, parser.get());
        });
  }

 private:
  void on_read(const ErrorCode& error, const http::request<http::string_body>& request) {
    if (error) {
      const bool unparsable = error != http::error::end_of_stream &&
                              error.category() == ErrorCode(http::error::bad_method).category();
      if (unparsable) write({.status = 400, .body = error.message() + "\n"}, false, false);
      return;
    }
    const bool head = request.method() == http::verb::head;
    HttpReply reply = route({request.target().data(), request.target().size()}, service_);
    if (reply.status != 404 && !head && request.method() != http::verb::get) {
      reply = {.status = 405, .body = "Use GET.\n"};
    }
    write(std::move(reply), request.keep_alive(), head);
  }

  void write(HttpReply reply, bool keep_alive, bool head) {
    response_ = {};
    response_.result(reply.status);
    response_.set(http::field::content_type, std::string(reply.content_type));
    if (reply.status == 405) response_.set(http::field::allow, "GET, HEAD");
    response_.keep_alive(keep_alive);
    response_.content_length(reply.body.size());
    if (!head) response_.body() = std::move(reply.body);
    stream_.expires_after(kTimeout);
    http::async_write(stream_, response_,
                      [self = shared_from_this()](const ErrorCode& error, size_t /*bytes*/) {
                        if (!error && self->response_.keep_alive()) self->read();
                      });
  }

  boost::beast::tcp_stream stream_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> response_;
  Service& service_;
  int& count_;
};

class Listener final : public HttpServer {
 public:
  explicit Listener(Service& service) : service_(service) {}

  ~Listener() override {
    context_.stop();
    if (thread_.joinable()) thread_.join();
  }

  Status start(const std::string& host, int port) {
    try {
      // IPv4 first, since a client told "localhost" or 127.0.0.1 can reach that either way.
      const auto found = tcp::resolver(context_).resolve(host, std::to_string(port));
      endpoint_ = found.begin()->endpoint();
      for (const auto& entry : found) {
        if (!endpoint_.address().is_v4() && entry.endpoint().address().is_v4()) endpoint_ = entry;
      }
    } catch (const boost::system::system_error& error) {
      return invalid_argument("host " + quote(host) + ": " + error.code().message());
    }
    try {
      acceptor_ = tcp::acceptor(context_, endpoint_);
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      return unavailable("cannot listen on " + address() + ":" + std::to_string(port) +
                         " (host, port): " + error.code().message());
    }
    accept();
    thread_ = std::thread([this] { context_.run(); });
    return {};
  }

  std::string address() const override {
    const std::string text = endpoint_.address().to_string();
    return endpoint_.address().is_v6() ? "[" + text + "]" : text;
  }
  bool is_loopback() const override { return endpoint_.address().is_loopback(); }
  int port() const override { return endpoint_.port(); }

 private:
  void accept() {
    acceptor_.async_accept([this](const ErrorCode& error, tcp::socket socket) {
      if (error) {
        // Out of descriptors, most likely: trying again at once would spin.
        pause_.expires_after(std::chrono::milliseconds(100));
        pause_.async_wait([this](const ErrorCode& /*error*/) { accept(); });
        return;
      }
      if (connections_ < kMaxConnections) {
        std::make_shared<Connection>(std::move(socket), service_, connections_)->read();
      }
      accept();
    });
  }

  Service& service_;
  int connections_ = 0;  // outlives context_, which owns the connections
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  asio::steady_timer pause_{context_};
  tcp::endpoint endpoint_;
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::listen(const std::string& host, int port,
                                                       Service& service) {
  auto listener = std::make_unique<Listener>(service);
  TAKT_RETURN_IF_ERROR(listener->start(host, port));
  return listener;
}

}  // namespace takt
