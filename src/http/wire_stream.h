#pragma once

// Only server.cpp includes this, through connection.h.

#include <poll.h>
#include <sys/socket.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

namespace takt {

// A connection's bytes, through TLS or not. As one type, it has the HTTP code compiled once.
// NOLINTBEGIN(readability-identifier-naming, misc-no-recursion): Asio's names, and its callbacks
class WireStream {
 public:
  using executor_type = boost::beast::tcp_stream::executor_type;
  using Done = std::function<void(boost::system::error_code)>;

  // `tls` may be null.
  WireStream(boost::asio::ip::tcp::socket socket, boost::asio::ssl::context* tls)
      : tcp_(std::move(socket)),
        tls_(tls != nullptr ? std::make_unique<Tls>(tcp_, *tls) : nullptr) {}

  executor_type get_executor() { return tcp_.get_executor(); }
  boost::beast::tcp_stream& tcp() { return tcp_; }

  void begin(Done done) {
    if (!tls_) return done({});
    tls_->async_handshake(Tls::server, std::move(done));
  }

  // Tells a TLS client that the end of the data is meant, without waiting for it to say the same.
  void finish(Done done) {
    if (!tls_) return done({});
    SSL_set_shutdown(tls_->native_handle(), SSL_RECEIVED_SHUTDOWN);
    tls_->async_shutdown(std::move(done));
  }

  // Whether the client has closed its side, whatever it sent before that.
  bool hung_up() {
    pollfd watched{.fd = tcp_.socket().native_handle(), .events = POLLRDHUP};
    return watched.fd < 0 || poll(&watched, 1, 0) > 0;
  }

  // Returns how much the kernel took at once: none under TLS, or on an error, which a write
  // reports.
  size_t try_write(std::string_view bytes) {
    if (tls_) return 0;
    const ssize_t sent = send(tcp_.socket().native_handle(), bytes.data(), bytes.size(),
                              MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent > 0 ? static_cast<size_t>(sent) : 0;
  }

  template <typename Buffers, typename Handler>
  void async_read_some(const Buffers& buffers, Handler&& handler) {
    const boost::asio::mutable_buffer first = *boost::asio::buffer_sequence_begin(buffers);
    tls_ ? tls_->async_read_some(first, erase(std::forward<Handler>(handler)))
         : tcp_.async_read_some(first, erase(std::forward<Handler>(handler)));
  }

  template <typename Handler>
  void async_write_some(boost::asio::const_buffer buffer, Handler&& handler) {
    tls_ ? tls_->async_write_some(buffer, erase(std::forward<Handler>(handler)))
         : tcp_.async_write_some(buffer, erase(std::forward<Handler>(handler)));
  }

 private:
  using Tls = boost::asio::ssl::stream<boost::beast::tcp_stream&>;

  // Each type of handler would otherwise instantiate both layers again.
  template <typename Handler>
  static std::function<void(boost::system::error_code, size_t)> erase(Handler&& handler) {
    return [held = std::make_shared<std::decay_t<Handler>>(std::forward<Handler>(handler))](
               boost::system::error_code error, size_t bytes) { (*held)(error, bytes); };
  }

  boost::beast::tcp_stream tcp_;
  std::unique_ptr<Tls> tls_;
};
// NOLINTEND(readability-identifier-naming, misc-no-recursion)

}  // namespace takt
