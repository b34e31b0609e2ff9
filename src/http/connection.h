#pragma once

// Only server.cpp includes this, so that Beast is compiled once.

#include <fmt/core.h>

#include <atomic>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <memory>
#include <optional>
#include <utility>

#include "outbox.h"
#include "routes.h"
#include "wire_stream.h"

namespace takt {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;

// What the connections of one server share.
struct Site {
  Service& service;
  std::optional<asio::ssl::context> tls;

  std::atomic<int> connections = 0;
  std::atomic<int64_t> body_bytes = 0;  // large ones, being read or waiting to be parsed
  std::atomic<int64_t> open_requests = 0;
  asio::thread_pool parsers{1};  // for large bodies, which would hold up every stream
};

// One body's share of Site::body_bytes, for as long as it lives.
class BodyCharge {
 public:
  explicit BodyCharge(Site& site) : site_(site) {}
  ~BodyCharge() { site_.body_bytes -= bytes_; }

  // False when the other bodies already take too much.
  bool grow_to(int64_t bytes) {
    constexpr int64_t kMaxBodyBytes = int64_t{1} << 30;
    const int64_t all = site_.body_bytes += bytes - std::exchange(bytes_, bytes);
    return all - bytes < kMaxBodyBytes;
  }

 private:
  Site& site_;
  int64_t bytes_ = 0;
};

// One HTTP/1.1 connection: reads a request, writes what its Outbox is given, and goes round again.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // One that is `surplus` to max-connections gets a single request, and only a probe is served.
  Connection(asio::ip::tcp::socket socket, Site& site, bool surplus)
      : stream_(std::move(socket), site.tls ? &*site.tls : nullptr),
        heartbeat_(stream_.get_executor()),
        next_look_(stream_.get_executor()),
        site_(site),
        surplus_(surplus) {
    ++site_.connections;
    // If this fails the socket is dead, and the first read will say so.
    ErrorCode error;
    error = stream_.tcp().socket().set_option(asio::ip::tcp::no_delay(true), error);
  }

  ~Connection() {
    release_outbox();
    --site_.connections;
  }

  void start() {
    stream_.tcp().expires_after(surplus_ ? kLinger : kTimeout);
    stream_.begin([self = shared_from_this()](ErrorCode error) {
      if (!error) self->read_header();
    });
  }

 private:
  using Parser = http::request_parser<http::string_body>;

  static constexpr uint32_t kMaxHeaderBytes = 32 << 10;
  static constexpr size_t kLargeBodyBytes = 64 << 10;  // about a millisecond of parsing
  // For each request to arrive and each write to leave. Above the 60 s for which balancers keep an
  // idle connection, so that they close it first.
  static constexpr std::chrono::seconds kTimeout{120};
  static constexpr std::chrono::seconds kHeartbeat{10};
  static constexpr std::chrono::seconds kLinger{5};

  void read_header() {
    Parser& parser = parser_.emplace();
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(static_cast<uint64_t>(site_.service.max_request_bytes()));
    stream_.tcp().expires_after(surplus_ ? kLinger : kTimeout);
    http::async_read_header(
        stream_, buffer_, parser,
        [self = shared_from_this(), &parser](ErrorCode error, size_t /*bytes*/) {
          self->on_header(parser, error);
        });
  }

  void on_header(Parser& parser, ErrorCode error) {
    if (error) return on_read_error(parser, error);
    if (surplus_)
      return dispatch(parser, resource_exhausted("too many connections (max-connections)"));
    if (parser.is_done()) return dispatch(parser, {});
    // Someone without a key is not worth a body's memory.
    const Result<Caller> caller =
        site_.service.access().identify(parser.get()[http::field::authorization]);
    if (!caller.ok()) return dispatch(parser, unavailable(caller.status().message()));
    charge_ = std::make_shared<BodyCharge>(site_);
    if (!boost::beast::iequals(parser.get()[http::field::expect], "100-continue")) {
      return read_body(parser);
    }
    write("HTTP/1.1 100 Continue\r\n\r\n", [this, &parser] { read_body(parser); });
  }

  void read_body(Parser& parser) {
    // Beast reads no more at a time than the buffer already holds.
    if (parser.get().body().size() > 4096) buffer_.reserve(kLargeBodyBytes);
    http::async_read_some(stream_, buffer_, parser,
                          [self = shared_from_this(), &parser](ErrorCode error, size_t /*bytes*/) {
                            self->on_body(parser, error);
                          });
  }

  void on_body(Parser& parser, ErrorCode error) {
    if (error) return on_read_error(parser, error);
    const size_t bytes = parser.get().body().size();
    if (bytes > kLargeBodyBytes && !charge_->grow_to(static_cast<int64_t>(bytes))) {
      return dispatch(parser, resource_exhausted("too many request bodies are waiting"));
    }
    parser.is_done() ? dispatch(parser, {}) : read_body(parser);
  }

  void on_read_error(Parser& parser, ErrorCode error) {
    if (error == http::error::body_limit) {
      return dispatch(parser,
                      invalid_argument(fmt::format("the body is over {} bytes (max-request-bytes)",
                                                   site_.service.max_request_bytes())));
    }
    const bool unparsable = error != http::error::end_of_stream &&
                            error.category() == ErrorCode(http::error::bad_method).category();
    if (!unparsable) return;
    keep_alive_ = head_only_ = false;
    open_outbox()->reply(error_reply(400, "malformed HTTP: " + error.message()));
  }

  void dispatch(Parser& parser, const Status& refusal) {
    http::request<http::string_body> message = parser.release();
    // Closing sends a pooled client's retry to another replica.
    const bool leaving = site_.service.state() > Service::State::kReady;
    chunked_ = message.version() >= 11;
    keep_alive_ = chunked_ && message.keep_alive() && refusal.ok() && !leaving;
    head_only_ = message.method() == http::verb::head;
    HttpRequest request{.method = head_only_ ? "GET" : std::string(message.method_string()),
                        .target = std::string(message.target()),
                        .authorization = std::string(message[http::field::authorization]),
                        .body = refusal.ok() ? std::move(message.body()) : "",
                        .refusal = refusal,
                        .arrived_at = Clock::now()};
    if (message.count("x-request-id") > 0) {
      request.request_id = std::string(message["x-request-id"]);
    }
    if (message.count("traceparent") == 1) {
      request.traceparent = std::string(message["traceparent"].substr(0, kMaxTraceparentBytes));
    }

    const bool large = request.body.size() > kLargeBodyBytes;
    auto task = [request = std::move(request), charge = std::move(charge_),
                 &service = site_.service,
                 outbox = open_outbox()] { route(request, service, outbox); };
    if (refusal.ok()) watch_for_close();
    large ? asio::post(site_.parsers, std::move(task)) : task();
  }

  std::shared_ptr<Outbox> open_outbox() {
    ++site_.open_requests;
    stream_begun_ = false;
    outbox_ =
        std::make_shared<Outbox>([weak = weak_from_this(), executor = stream_.get_executor()] {
          asio::post(executor, [weak] {
            if (const auto self = weak.lock()) self->flush(false);
          });
        });
    await_heartbeat();
    return outbox_;
  }

  void release_outbox() {
    if (!outbox_) return;
    std::exchange(outbox_, nullptr)->detach();
    --site_.open_requests;
  }

  // The wait also keeps this object alive until the answer is written.
  void await_heartbeat() {
    heartbeat_.expires_after(kHeartbeat);
    heartbeat_.async_wait([self = shared_from_this()](ErrorCode error) {
      if (error || !self->outbox_) return;
      self->flush(!std::exchange(self->wrote_lately_, false));
      self->await_heartbeat();
    });
  }

  // Nothing else looks at the socket while a request is being answered.
  void watch_for_close() {
    if (std::exchange(watching_, true)) return;
    stream_.tcp().socket().async_wait(asio::socket_base::wait_read,
                                      [self = shared_from_this()](ErrorCode error) {
                                        self->watching_ = false;
                                        if (self->outbox_) self->on_readable(error);
                                      });
  }

  void on_readable(ErrorCode error) {
    if (error || stream_.hung_up()) return close();
    // What arrived is the next request, sent early, and keeps the socket readable until its turn.
    next_look_.expires_after(std::chrono::milliseconds(20));
    next_look_.async_wait([self = shared_from_this()](ErrorCode replaced) {
      if (!replaced && self->outbox_) self->watch_for_close();
    });
  }

  void flush(bool heartbeat) {
    if (!outbox_ || writing_) return;
    Outbox::Batch batch = outbox_->take();
    if (batch.reply && !stream_begun_ && batch.events.empty()) {
      const std::string length = fmt::format("Content-Length: {}\r\n", batch.reply->body.size());
      return write(head(*batch.reply, length) + (head_only_ ? "" : batch.reply->body),
                   [this] { end_request(); });
    }
    if (batch.reply) batch.events += "data: " + batch.reply->body + "\n\n";
    if (batch.last) batch.events += "data: [DONE]\n\n";
    if (batch.events.empty() && heartbeat && batch.streaming) batch.events = ": keep-alive\n\n";
    if (batch.events.empty()) return;
    std::string bytes = frame(batch);
    if (!batch.last) {
      // Nearly every token leaves this way, which needs no timer and no handler.
      wrote_lately_ = true;
      if (bytes.erase(0, stream_.try_write(bytes)).empty()) return;
    }
    write(std::move(bytes), [this, last = batch.last] { last ? end_request() : flush(false); });
  }

  std::string head(const HttpReply& reply, std::string_view framing) const {
    const std::string reason(http::obsolete_reason(http::int_to_status(reply.status)));
    return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}{}{}\r\n", reply.status, reason,
                       reply.content_type, framing, reply.headers,
                       keep_alive_ ? "" : "Connection: close\r\n");
  }

  // HTTP/1.0 has no chunks: there, closing the connection ends the stream.
  std::string frame(const Outbox::Batch& batch) {
    std::string out;
    if (!std::exchange(stream_begun_, true)) {
      out = head({.content_type = "text/event-stream; charset=utf-8",
                  .headers = "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n"},
                 chunked_ ? "Transfer-Encoding: chunked\r\n" : "");
    }
    if (!chunked_) return out + batch.events;
    out.reserve(out.size() + batch.events.size() + 32);
    out.append(fmt::format("{:x}\r\n", batch.events.size())).append(batch.events);
    out.append(batch.last ? "\r\n0\r\n\r\n" : "\r\n");
    return out;
  }

  void write(std::string bytes, std::function<void()> then) {
    writing_ = wrote_lately_ = true;
    output_ = std::move(bytes);
    stream_.tcp().expires_after(kTimeout);
    asio::async_write(
        stream_, asio::buffer(output_),
        [self = shared_from_this(), then = std::move(then)](ErrorCode error, size_t /*bytes*/) {
          self->writing_ = false;
          std::string().swap(self->output_);
          error ? self->close() : then();
        });
  }

  void end_request() {
    release_outbox();
    heartbeat_.cancel();
    wrote_lately_ = false;
    if (keep_alive_) return read_header();
    stream_.tcp().expires_after(kLinger);
    stream_.finish([self = shared_from_this()](ErrorCode error) {
      // Closing with input unread would reset the connection, and could lose the client its reply.
      if (self->stream_.tcp().socket().shutdown(asio::socket_base::shutdown_send, error)) return;
      self->discard_input();
    });
  }

  void discard_input() {
    stream_.tcp().async_read_some(buffer_.prepare(kLargeBodyBytes),
                                  [self = shared_from_this()](ErrorCode error, size_t /*bytes*/) {
                                    if (!error) self->discard_input();
                                  });
  }

  void close() {
    release_outbox();
    heartbeat_.cancel();
    stream_.tcp().close();
  }

  WireStream stream_;
  asio::steady_timer heartbeat_;
  asio::steady_timer next_look_;
  Site& site_;
  bool surplus_;
  boost::beast::flat_buffer buffer_;
  std::shared_ptr<BodyCharge> charge_;  // while a body is being read
  std::optional<Parser> parser_;
  std::shared_ptr<Outbox> outbox_;  // while a request is being answered
  std::string output_;

  bool chunked_ = true;
  bool keep_alive_ = false;
  bool head_only_ = false;
  bool stream_begun_ = false;
  bool writing_ = false;
  bool wrote_lately_ = false;
  bool watching_ = false;
};

}  // namespace takt
