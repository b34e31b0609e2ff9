#include "takt/http/server.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <thread>
#include <utility>

#include "connection.h"
#include "takt/core/quote.h"

namespace takt {
namespace {

using asio::ip::tcp;

// Past max-connections, this many more can make a probe or be told why not. The rest are closed.
constexpr int kMaxSurplus = 256;

class Listener final : public HttpServer {
 public:
  Listener(Service& service, int max_connections)
      : site_{.service = service}, max_connections_(max_connections) {}

  ~Listener() override {
    context_.stop();
    if (thread_.joinable()) thread_.join();
    site_.parsers.stop();
    site_.parsers.join();
  }

  Status secure(const TlsIdentity& identity) {
    asio::ssl::context& tls = site_.tls.emplace(asio::ssl::context::tls_server);
    SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
    SSL_CTX_set_options(tls.native_handle(), SSL_OP_NO_RENEGOTIATION);
    // OpenSSL would otherwise ask the terminal for a passphrase.
    tls.set_password_callback([](size_t /*limit*/, auto /*purpose*/) { return std::string(); });
    ErrorCode error;
    if (tls.use_certificate_chain(asio::buffer(identity.certificates), error)) {
      return invalid_argument("tls-cert holds no usable certificate: " + error.message());
    }
    if (tls.use_private_key(asio::buffer(identity.private_key), asio::ssl::context::pem, error) ||
        SSL_CTX_check_private_key(tls.native_handle()) != 1) {
      return invalid_argument("tls-key is not the private key of tls-cert, or it has a passphrase");
    }
    return {};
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
  int64_t open_requests() const override { return site_.open_requests; }

 private:
  void accept() {
    acceptor_.async_accept([this](const ErrorCode& error, tcp::socket socket) {
      if (error) {
        // Out of descriptors, most likely: trying again at once would spin.
        pause_.expires_after(std::chrono::milliseconds(100));
        pause_.async_wait([this](const ErrorCode& /*error*/) { accept(); });
        return;
      }
      const int open = site_.connections;
      if (open < max_connections_ + kMaxSurplus) {
        std::make_shared<Connection>(std::move(socket), site_, open >= max_connections_)->start();
      }
      accept();
    });
  }

  Site site_;  // outlives context_, which owns the connections
  int max_connections_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  asio::steady_timer pause_{context_};
  tcp::endpoint endpoint_;
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::listen(const std::string& host, int port,
                                                       int max_connections, Service& service,
                                                       const std::optional<TlsIdentity>& tls) {
  auto listener = std::make_unique<Listener>(service, max_connections);
  if (tls) TAKT_RETURN_IF_ERROR(listener->secure(*tls));
  TAKT_RETURN_IF_ERROR(listener->start(host, port));
  return listener;
}

}  // namespace takt
