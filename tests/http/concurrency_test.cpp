// Every thread of a server but gRPC's, all busy at once. The assertions are few: this is work for
// the thread sanitizer.

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <functional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "takt/config/access.h"
#include "takt/http/server.h"
#include "tests/metrics/exposition.h"
#include "tests/service/fakes.h"
#include "tests/support/must.h"
#include "tests/support/temporary_folder.h"

namespace takt {
namespace {

using namespace std::chrono_literals;

bool eventually(const std::function<bool()>& condition) {
  const TimePoint end = Clock::now() + 5min;
  while (!condition()) {
    if (Clock::now() > end) return false;
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

class Socket {
 public:
  explicit Socket(int descriptor = socket(AF_INET, SOCK_STREAM, 0)) : descriptor_(descriptor) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  void connect_to(int port) {
    address_.sin_port = htons(port);
    TAKT_CHECK(connect(descriptor_, address(), sizeof(address_)) == 0);
  }

  // Returns the port.
  int listen_on_loopback() {
    socklen_t size = sizeof(address_);
    TAKT_CHECK(bind(descriptor_, address(), size) == 0 && listen(descriptor_, 16) == 0);
    TAKT_CHECK(getsockname(descriptor_, address(), &size) == 0);
    return ntohs(address_.sin_port);
  }

  void write(const std::string& bytes) const {
    send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  // Until the peer closes, or there is at least this much.
  std::string read(size_t enough = std::string::npos) const {
    std::string bytes;
    std::array<char, 4096> buffer{};
    for (ssize_t got = 0; bytes.size() < enough; bytes.append(buffer.data(), got)) {
      got = recv(descriptor_, buffer.data(), buffer.size(), 0);
      if (got <= 0) break;
    }
    return bytes;
  }

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  int descriptor_;
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

// Says yes to every batch of spans.
class SpanSink {
 public:
  SpanSink() = default;
  ~SpanSink() { shutdown(listener_.descriptor(), SHUT_RDWR); }

  const std::string& url() const { return url_; }
  int batches() const { return batches_; }

 private:
  void serve() {
    for (int peer = 0; (peer = accept(listener_.descriptor(), nullptr, nullptr)) >= 0;) {
      const Socket socket(peer);
      socket.read(1);
      socket.write("HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
      socket.read();
      ++batches_;
    }
  }

  Socket listener_;
  std::string url_ = "http://127.0.0.1:" + std::to_string(listener_.listen_on_loopback());
  std::atomic<int> batches_ = 0;
  std::jthread thread_{[this] { serve(); }};
};

struct Errand {
  std::string route;
  std::string body;
  int status = 200;
  size_t leave_after_bytes = std::string::npos;
};

std::vector<Errand> errands() {
  const std::string complete = "POST /v1/completions";
  const std::string chat = R"({"messages": [{"role": "user", "content": "hi"}], "max_tokens": 9)";
  const std::string endless = R"({"prompt": "a", "max_tokens": 200, "stream": true})";
  // Over 64 KiB, so that other threads parse it.
  const std::string large = R"({"prompt": "a", "max_tokens": 2)" + std::string(70'000, ' ') + "}";
  return {{complete, R"({"prompt": "a prompt of over one block", "max_tokens": 40})"},
          {complete, R"({"prompt": ["a", "b"], "n": 2, "stop": "ca", "stream": true})"},
          {complete, large},
          {complete, R"({"prompt": "a", "temperature": -1})", 400},
          {complete, endless, 200, 0},
          {complete, endless, 200, 1},
          {"POST /v1/chat/completions", chat + "}"},
          {"POST /v1/chat/completions", chat + R"(, "stream": true})"},
          {"POST /tokenize", R"({"prompt": "a"})"},
          {"POST /detokenize", R"({"tokens": [97, 98]})"},
          {"GET /v1/models"},
          {"GET /health/live"},
          {"GET /metrics"}};
}

class BusyServer : public testing::Test {
 protected:
  static constexpr int kClients = 6;

  void SetUp() override {
    must(service.open_outputs({.model_name = "m",
                               .request_log = (folder.path() / "log").string(),
                               .otlp_traces_endpoint = spans.url()}));
    configure(0);
    http = must(HttpServer::listen("127.0.0.1", 0, 1000, service));
    // The port is in use before the engine starts, as it is while weights load.
    for (int seed = 0; seed < kClients; ++seed) {
      clients.emplace_back([this, seed](const std::stop_token& stop) { run_client(seed, stop); });
    }
    ASSERT_TRUE(eventually([&] { return value("requests_total", "rejected") > 0; }));
    service.start({.name = "m",
                   .tokenizer = tokenizer.get(),
                   .chat_template = chat_template.get(),
                   .vocabulary_size = 256,
                   .max_model_len = 256,
                   .max_output_tokens = 20},
                  live.engine, backend);
  }

  void TearDown() override {
    clients.clear();
    EXPECT_TRUE(eventually([&] { return service.open_calls() + http->open_requests() == 0; }));
    double ended = 0;
    for (const char* outcome :
         {"succeeded", "invalid", "rejected", "timed_out", "cancelled", "failed"}) {
      ended += value("requests_total", outcome);
    }
    EXPECT_EQ(ended, value("requests_received_total"));
    EXPECT_TRUE(eventually([&] { return value("kv_cache_usage_perc") == 0; }));
  }

  void run_client(int seed, const std::stop_token& stop) {
    std::mt19937 random(seed);
    const std::vector<Errand> all = errands();
    const Errand record{"GET /debug/requests"};
    for (int turn = 0; !stop.stop_requested(); ++turn) {
      // The record is costly to write out, so each client reads it once.
      const bool reads_record = turn == 5 + seed;
      const Errand& errand = reads_record ? record : all[random() % all.size()];
      const bool was_ready = service.state() == Service::State::kReady;
      Socket socket;
      socket.connect_to(http->port());
      socket.write(errand.route + " HTTP/1.1\r\nHost: m\r\nConnection: close\r\n" +
                   "Authorization: Bearer " + (reads_record ? "admin" : "key") +
                   "\r\nContent-Length: " + std::to_string(errand.body.size()) + "\r\n\r\n" +
                   errand.body);
      const std::string reply = socket.read(errand.leave_after_bytes);
      if (errand.leave_after_bytes > 0 && was_ready && !ending) {
        ASSERT_TRUE(reply.starts_with("HTTP/1.1 " + std::to_string(errand.status))) << reply;
      }
      ++errands_run;
    }
  }

  // What a reload does.
  void configure(int round) {
    live.engine.scheduler.max_num_seqs = 1 + round % 4;
    live.engine.scheduler.max_num_batched_tokens = 8 << round % 3;
    live.engine.scheduler.policy = round % 2 ? SchedulingPolicy::kTargets : SchedulingPolicy::kFcfs;
    live.engine.scheduler.ttft_target = live.dispatch.targets.ttft = 1h + round * 1s;
    const Tenant tenant{.name = "t" + std::to_string(round % 2), .keys = {"key"}};
    service.access().configure({.admin_key = "admin", .tenants = std::vector{tenant}});
  }

  // Plays the main thread's part.
  void reload_during(int errand_count) {
    const int end = errands_run + errand_count;
    for (int round = 1; errands_run < end && !HasFailure(); ++round) {
      configure(round);
      service.reconfigure(live);
      service.check_progress(1h);
      std::this_thread::sleep_for(20ms);
    }
  }

  double value(const std::string& name, const std::string& label = "") {
    return series_value(service.render_metrics(), "takt_" + name, label);
  }

  TemporaryFolder folder;
  SpanSink spans;
  std::unique_ptr<Tokenizer> tokenizer = Tokenizer::bytes();
  std::unique_ptr<ChatTemplate> chat_template =
      must(ChatTemplate::from_text("{% for m in messages %}{{ m.content }}{% endfor %}"));
  ScriptedBackend backend;
  LiveConfig live{.engine = {.scheduler = {.num_blocks = 16, .block_size = 16},
                             .max_num_waiting_reqs = 1000,
                             .max_num_waiting_tokens = 100'000},
                  .dispatch = {.max_unread_bytes = 1 << 20},
                  .max_output_tokens = 20};
  Service service{{.metrics = {.model_name = "m", .buckets = {1s}},
                   .dispatch = live.dispatch,
                   .max_request_bytes = 1 << 20}};
  std::unique_ptr<HttpServer> http;
  std::atomic<bool> ending = false;
  std::atomic<int> errands_run = 0;
  std::vector<std::jthread> clients;
};

TEST_F(BusyServer, AnswersThroughReloadsAndThenDrains) {
  reload_during(200);
  EXPECT_TRUE(eventually([&] { return value("requests_total", "cancelled") > 0; }));
  EXPECT_TRUE(eventually([&] { return spans.batches() > 0; }));
  EXPECT_TRUE(eventually([&] { return std::filesystem::file_size(folder.path() / "log") > 0; }));
  EXPECT_GT(value("requests_total", "succeeded"), 0);
  EXPECT_EQ(value("requests_total", "failed"), 0);
  ending = true;
  service.turn_unready();
  service.drain();
  service.abort();
  reload_during(30);
}

TEST_F(BusyServer, AnswersEveryoneAfterADeviceFault) {
  reload_during(50);
  ending = true;
  backend.release(internal_error("the device is gone"));
  EXPECT_TRUE(eventually([&] { return service.state() == Service::State::kFailed; }));
  reload_during(30);
}

}  // namespace
}  // namespace takt
