#include "takt/grpc/server.h"

#include <grpc/health/v1/health.pb.h>
#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <limits>

#include "doorway.h"
#include "handlers.h"
#include "prefill_handler.h"

namespace takt {
namespace {

void configure(grpc::ServerBuilder& builder, const GrpcConfig& config, int64_t max_request_bytes) {
  // gRPC varies the age by a tenth. With no grace period set, open calls go on to their end.
  if (config.max_connection_age) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               static_cast<int>(to_milliseconds(*config.max_connection_age)));
  }
  // Clients may ping every 10 s; the margin is for jitter.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16384);
  // gRPC holds a whole message before any key is checked. Past this it resets calls to make room.
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(std::max(int64_t{1} << 30, 4 * max_request_bytes)));
  // gRPC calls an oversized request RESOURCE_EXHAUSTED, which invites a retry. With some room
  // here, the service gets to refuse most of them as invalid, naming the setting.
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(std::min<int64_t>(2 * max_request_bytes, std::numeric_limits<int>::max())));
}

std::shared_ptr<grpc::ServerCredentials> credentials(const std::optional<TlsIdentity>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->private_key, tls->certificates});
  return grpc::SslServerCredentials(options);
}

// Sends the libraries' own messages through our log, so that it keeps to one format. A client can
// cause Protobuf's, and those about a handshake, at will.
void capture_library_logs() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    const bool handshake = std::string_view(entry->message).starts_with("Handshake failed");
    spdlog::log(handshake ? spdlog::level::debug : spdlog::level::warn, "gRPC: {}", entry->message);
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel /*level*/, const char* /*file*/, int /*line*/,
         const std::string& message) { spdlog::debug("protobuf: {}", message); });
}

class Listener final : public GrpcServer {
 public:
  Listener(std::unique_ptr<Doorway> doorway, Service& service)
      : doorway_(std::move(doorway)), handlers_(service, *doorway_), prefill_(service) {}

  ~Listener() override {
    doorway_->stop();
    // Long enough to say goodbye to idle connections and health watchers.
    if (server_)
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
  }

  Status start(const GrpcConfig& config, int64_t max_request_bytes) {
    capture_library_logs();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // Reflection describes the health service only if its messages are linked in.
    TAKT_CHECK(grpc::health::v1::HealthCheckRequest::descriptor() != nullptr);

    grpc::ServerBuilder builder;
    configure(builder, config, max_request_bytes);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        credentials(config.tls));
    builder.RegisterService(&handlers_);
    builder.RegisterService(&prefill_);
    server_ = builder.BuildAndStart();
    if (!server_) return internal_error("the gRPC server did not start; the log says why");
    set_health(true, false);
    doorway_->start([this](int descriptor) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
      connection.fd = descriptor;
      acceptor_->HandleNewConnection(&connection);
    });
    return {};
  }

  int port() const override { return doorway_->port(); }

  void set_health(bool live, bool ready) override {
    grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
    health.SetServingStatus("", ready);
    health.SetServingStatus(v1::InferenceService::service_full_name(), ready);
    health.SetServingStatus("liveness", live);
  }

  int64_t open_streams() const override {
    return handlers_.open_streams() + prefill_.open_streams();
  }

 private:
  std::unique_ptr<Doorway> doorway_;
  Handlers handlers_;
  PrefillHandler prefill_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

Result<std::unique_ptr<GrpcServer>> GrpcServer::listen(const GrpcConfig& config, Service& service) {
  TAKT_ASSIGN_OR_RETURN(auto doorway,
                        Doorway::listen(config.address, config.port, config.max_connections));
  auto listener = std::make_unique<Listener>(std::move(doorway), service);
  TAKT_RETURN_IF_ERROR(listener->start(config, service.max_request_bytes()));
  return listener;
}

}  // namespace takt
