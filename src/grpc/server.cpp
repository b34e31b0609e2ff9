#include "takt/grpc/server.h"

#include <grpc/health/v1/health.pb.h>
#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <limits>

#include "handlers.h"

namespace takt {
namespace {

void configure(grpc::ServerBuilder& builder, int64_t max_request_bytes) {
  // With SO_REUSEPORT, a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Clients may ping every 10 s; the margin is for jitter.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16384);
  // gRPC calls an oversized request RESOURCE_EXHAUSTED, which invites a retry. With some room
  // here, the service gets to refuse most of them as invalid, naming the setting.
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(std::min<int64_t>(2 * max_request_bytes, std::numeric_limits<int>::max())));
}

// Sends the libraries' own messages through our log, so that it keeps to one format. Protobuf's are
// about malformed requests, which a client can send at will.
void capture_library_logs() {
  gpr_set_log_function([](gpr_log_func_args* entry) { spdlog::warn("gRPC: {}", entry->message); });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel /*level*/, const char* /*file*/, int /*line*/,
         const std::string& message) { spdlog::debug("protobuf: {}", message); });
}

class Listener final : public GrpcServer {
 public:
  explicit Listener(Service& service) : handlers_(service) {}

  ~Listener() override {
    // Long enough to say goodbye to idle connections and health watchers.
    if (server_)
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
  }

  Status start(const std::string& address, int port, int64_t max_request_bytes) {
    capture_library_logs();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // Reflection describes the health service only if its messages are linked in.
    TAKT_CHECK(grpc::health::v1::HealthCheckRequest::descriptor() != nullptr);

    const std::string endpoint = address + ":" + std::to_string(port);
    grpc::ServerBuilder builder;
    configure(builder, max_request_bytes);
    builder.AddListeningPort(endpoint, grpc::InsecureServerCredentials(), &port_);
    builder.RegisterService(&handlers_);
    server_ = builder.BuildAndStart();
    if (!server_) {
      return unavailable("cannot listen on " + endpoint + " (grpc-port); is it already in use?");
    }
    set_health(true, false);
    return {};
  }

  int port() const override { return port_; }

  void set_health(bool live, bool ready) override {
    grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
    health.SetServingStatus("", ready);
    health.SetServingStatus(v1::InferenceService::service_full_name(), ready);
    health.SetServingStatus("liveness", live);
  }

  int64_t open_streams() const override { return handlers_.open_streams(); }

 private:
  Handlers handlers_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

Result<std::unique_ptr<GrpcServer>> GrpcServer::listen(const std::string& address, int port,
                                                       int64_t max_request_bytes,
                                                       Service& service) {
  auto listener = std::make_unique<Listener>(service);
  TAKT_RETURN_IF_ERROR(listener->start(address, port, max_request_bytes));
  return listener;
}

}  // namespace takt
