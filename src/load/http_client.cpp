// Many HTTP streams on one thread: libcurl's multi interface over epoll, so that the cost of a
// token does not grow with the number of streams.

#include <fmt/core.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <span>
#include <unordered_map>

#include "curl_request.h"
#include "openai.h"
#include "takt/load/event_stream.h"
#include "transports.h"

namespace takt::load {
namespace {

constexpr size_t kMaxRefusalBytes = 65'536;
// One address has about 28,000 ports to connect from.
constexpr rlim_t kMaxStreams = 25'000;
constexpr rlim_t kSpareFiles = 64;

int32_t make_room_for_sockets() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, 2 * kMaxStreams));
  setrlimit(RLIMIT_NOFILE, &files);
  getrlimit(RLIMIT_NOFILE, &files);
  return static_cast<int32_t>(
      std::clamp(files.rlim_cur, kSpareFiles + 1, kSpareFiles + kMaxStreams) - kSpareFiles);
}

class HttpClient final : public Client {
 public:
  HttpClient(ServerEndpoint endpoint, OpenAiRoute route)
      : endpoint_(std::move(endpoint)),
        route_(std::move(route)),
        epoll_(epoll_create1(EPOLL_CLOEXEC)),
        multi_(curl_multi_init()) {
    TAKT_CHECK(epoll_ >= 0 && multi_ != nullptr);
    route_.info.max_streams = make_room_for_sockets();
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));  // OpenSSL may write to a closed socket
    curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, static_cast<long>(route_.info.max_streams));
    curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(multi_, CURLMOPT_TIMERDATA, this);
  }

  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;

  ~HttpClient() override {
    while (!streams_.empty()) cancel(streams_.begin()->first);
    curl_multi_cleanup(multi_);
    close(epoll_);
  }

  const ServerInfo& info() const override { return route_.info; }

  void start(const Call& call) override {
    // The caller enforces the deadline. This only ends a reply that stays open after "[DONE]".
    const Duration timeout = call.deadline - now() + std::chrono::seconds(1);
    const Stream& stream = streams_.try_emplace(call.id, *this, call, timeout).first->second;
    curl_multi_add_handle(multi_, stream.request.handle());
  }

  void cancel(uint64_t call) override {
    const auto found = streams_.find(call);
    if (found == streams_.end()) return;
    curl_multi_remove_handle(multi_, found->second.request.handle());
    streams_.erase(found);
  }

  void poll(TimePoint until, std::vector<CallEvent>& events) override {
    events_ = &events;
    wait(std::min(until, timer_));
    int running = 0;
    std::array<epoll_event, 256> ready{};
    const int count = epoll_wait(epoll_, ready.data(), ready.size(), 0);
    for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
      curl_multi_socket_action(multi_, event.data.fd, 0, &running);
    }
    if (now() >= timer_) {
      curl_multi_socket_action(multi_, CURL_SOCKET_TIMEOUT, 0, &running);
      // libcurl tells of its timer only when that changes, so ask.
      long milliseconds = -1;
      curl_multi_timeout(multi_, &milliseconds);
      set_timer(multi_, milliseconds, this);
    }
    int queued = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_, &queued)) {
      void* stream = nullptr;
      curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &stream);
      finish(*static_cast<Stream*>(stream), message->data.result);
    }
  }

 private:
  struct Stream {
    Stream(HttpClient& owner, const Call& call, Duration timeout)
        : client(owner),
          id(call.id),
          request(owner.endpoint_, owner.route_.url, owner.route_.body(call), timeout, receive,
                  this) {}

    HttpClient& client;
    uint64_t id;
    CurlRequest request;
    EventStream events;
    std::string refusal_body;
  };

  // ppoll, because epoll_wait counts in whole milliseconds.
  void wait(TimePoint until) const {
    const int64_t nanoseconds = std::chrono::nanoseconds(until - now()).count();
    if (nanoseconds <= 0) return;
    pollfd any{.fd = epoll_, .events = POLLIN};
    const timespec timeout{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
    ppoll(&any, 1, &timeout, nullptr);
  }

  static int watch_socket(CURL* /*easy*/, curl_socket_t socket, int what, void* self,
                          void* /*data*/) {
    const int epoll = static_cast<HttpClient*>(self)->epoll_;
    epoll_event event{.data = {.fd = socket}};
    if ((what & CURL_POLL_IN) != 0) event.events |= EPOLLIN;
    if ((what & CURL_POLL_OUT) != 0) event.events |= EPOLLOUT;
    if (what == CURL_POLL_REMOVE) {
      epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
    } else if (epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) != 0) {
      epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
    }
    return 0;
  }

  static int set_timer(CURLM* /*multi*/, long milliseconds, void* self) {
    static_cast<HttpClient*>(self)->timer_ =
        milliseconds < 0 ? kNever : Clock::now() + std::chrono::milliseconds(milliseconds);
    return 0;
  }

  static size_t receive(char* data, size_t /*one*/, size_t size, void* context) {
    const TimePoint at = Clock::now();
    Stream& stream = *static_cast<Stream*>(context);
    if (stream.request.status() != 200) {
      stream.refusal_body.append(data, size);
      return stream.refusal_body.size() <= kMaxRefusalBytes ? size : 0;
    }
    if (!stream.events.ended()) {
      stream.events.feed({data, size}, stream.client.chunks_);
      stream.client.report(stream, at);
    }
    // Reading on after a success keeps the connection for the next request.
    const bool broken = stream.events.ended() && !stream.events.ending().error.empty();
    return broken ? 0 : size;
  }

  void report(const Stream& stream, TimePoint at) {
    for (const Chunk& chunk : chunks_) events_->push_back({stream.id, at, chunk});
    chunks_.clear();
    if (stream.events.ended()) events_->push_back({stream.id, at, stream.events.ending()});
  }

  static Ending failure(const Stream& stream, CURLcode code) {
    const int64_t status = stream.request.status();
    if (status == 0 || status == 200) {
      return {.error = fmt::format("{}: {}", status == 0 ? "no reply" : "the stream was cut short",
                                   curl_easy_strerror(code)),
              .unreachable = status == 0};
    }
    Ending ending = refusal(status, stream.refusal_body);
    curl_off_t seconds = 0;
    curl_easy_getinfo(stream.request.handle(), CURLINFO_RETRY_AFTER, &seconds);
    if (seconds > 0) ending.retry_after = server_time(1000 * static_cast<double>(seconds));
    return ending;
  }

  void finish(Stream& stream, CURLcode code) {
    if (!stream.events.ended()) {
      if (code == CURLE_OK && stream.request.status() == 200) {
        stream.events.close(chunks_);
        report(stream, now());
      } else {
        events_->push_back({stream.id, now(), failure(stream, code)});
      }
    }
    cancel(stream.id);
  }

  const ServerEndpoint endpoint_;
  OpenAiRoute route_;
  int epoll_;
  CURLM* multi_;
  TimePoint timer_ = kNever;
  std::unordered_map<uint64_t, Stream> streams_;
  std::vector<Chunk> chunks_;
  std::vector<CallEvent>* events_ = nullptr;  // of the poll in progress
};

}  // namespace

Result<std::unique_ptr<Client>> connect_http(const ClientConfig& config) {
  const ServerEndpoint& endpoint = config.endpoint;
  if (endpoint.ca_cert) {
    if (!endpoint.url.starts_with("https://")) {
      return invalid_argument("--ca-cert needs a --url that starts with https://");
    }
    TAKT_RETURN_IF_ERROR(read_pem("--ca-cert", *endpoint.ca_cert).status());
  }
  TAKT_ASSIGN_OR_RETURN(OpenAiRoute route, probe_openai(config));
  return std::make_unique<HttpClient>(endpoint, std::move(route));
}

}  // namespace takt::load
