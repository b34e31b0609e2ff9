#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "command.h"
#include "devices.h"
#include "loaded_model.h"
#include "logging.h"
#include "reloader.h"
#include "role.h"
#include "signals.h"
#include "takt/core/endpoint.h"
#include "takt/core/version.h"
#include "takt/grpc/server.h"
#include "takt/http/server.h"
#include "takt/service/service.h"

namespace takt {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};
// After a fault or the drain limit, for the errors to reach their clients and the probes.
constexpr std::chrono::seconds kFarewell{1};

ServiceConfig service_config(const Settings& settings) {
  return {.metrics = {.prefix = settings.metrics_prefix,
                      .model_name = settings.served_model_name.value_or(settings.model),
                      .buckets = settings.histogram_buckets.value_or(default_buckets())},
          .dispatch = dispatch_config(settings),
          .max_request_bytes = settings.max_request_bytes};
}

// The usual soft limit of 1,024 descriptors is fewer than the clients of one GPU.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

struct Ports {
  std::unique_ptr<HttpServer> http;
  std::unique_ptr<GrpcServer> grpc;

  bool idle() const { return grpc->open_streams() + http->open_requests() == 0; }
};

Result<Ports> open_ports(const Settings& settings, bool needs_key, Service& service) {
  std::optional<TlsIdentity> tls;
  if (settings.tls_cert && settings.tls_key) {
    TlsIdentity& identity = tls.emplace();
    TAKT_ASSIGN_OR_RETURN(identity.certificates, read_pem("tls-cert", *settings.tls_cert));
    TAKT_ASSIGN_OR_RETURN(identity.private_key, read_pem("tls-key", *settings.tls_key));
  }
  Ports ports;
  TAKT_ASSIGN_OR_RETURN(ports.http, HttpServer::listen(settings.host, settings.port,
                                                       settings.max_connections, service, tls));
  const GrpcConfig grpc{.address = ports.http->address(),
                        .port = settings.grpc_port,
                        .max_connections = settings.max_connections,
                        .max_connection_age = settings.grpc_max_connection_age,
                        .tls = tls};
  TAKT_ASSIGN_OR_RETURN(ports.grpc, GrpcServer::listen(grpc, service));
  spdlog::info("takt {0} listening on grpc{1}://{2}:{3} and http{1}://{2}:{4}", version(),
               tls ? "s" : "", grpc.address, ports.grpc->port(), ports.http->port());
  if (ports.http->is_loopback()) return ports;
  if (!needs_key) {
    spdlog::warn("anyone who can reach {} can use this server: set api-key or tenants",
                 grpc.address);
  } else if (!tls) {
    spdlog::warn("keys and prompts reach {} unencrypted: set tls-cert and tls-key", grpc.address);
  }
  return ports;
}

// Every client has its answer by now, but tearing down waits for the step in flight, which may be
// long or hung.
void exit_soon_regardless(int code) {
  // It holds the logger, since it may wake while the process is destroying its statics.
  std::thread([code, log = spdlog::default_logger()] {
    std::this_thread::sleep_for(std::chrono::seconds(3));
    log->warn("exiting without waiting for the work in flight");
    std::_Exit(code);
  }).detach();
}

// Runs until a stop signal or a fault, and then through the stages of leaving.
Status run(Service& service, const Ports& ports, Reloader& reloader, const Settings& settings) {
  const auto failed = [&] { return service.state() == Service::State::kFailed; };
  // False when a stop signal or a fault cut it short.
  const auto carry_on = [&](TimePoint end, bool until_idle) {
    while (Clock::now() < end && !(until_idle && ports.idle())) {
      service.check_progress(settings.step_timeout);
      if (failed() || take_stop_signal(kPollInterval)) return false;
      reloader.poll();
    }
    return true;
  };
  carry_on(kNever, false);

  service.turn_unready();
  ports.grpc->set_health(!failed(), false);
  if (!failed() && settings.drain_delay > Duration::zero()) {
    spdlog::info("unready, but taking requests for {} s more", to_seconds(settings.drain_delay));
  }
  if (!failed() && carry_on(Clock::now() + settings.drain_delay, false)) {
    service.drain();
    spdlog::info("draining {} requests for up to {} s; a second signal stops at once",
                 service.open_calls(), to_seconds(settings.drain_timeout));
    carry_on(Clock::now() + settings.drain_timeout, true);
  }

  ports.grpc->set_health(!failed(), false);
  if (const int64_t left = service.open_calls(); left > 0) {
    spdlog::warn("ending {} unfinished requests", left);
  }
  service.abort();
  const TimePoint end = Clock::now() + kFarewell;
  while ((failed() || !ports.idle()) && Clock::now() < end && !take_stop_signal(kPollInterval)) {
  }
  if (failed()) return internal_error("stopped by an engine fault");
  spdlog::info("stopped");
  return {};
}

Status serve(const SettingSources& sources) {
  const TimePoint started_at = Clock::now();
  FileWatch config_watch(sources.config_path);
  TAKT_ASSIGN_OR_RETURN(const LoadedSettings given, sources.load());
  const Settings& settings = given.settings;
  start_logging(settings.log_level, settings.log_format);
  for (const std::string& warning : given.warnings) spdlog::warn("{}", warning);
  // A log reader that goes away must not take the server with it.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  prepare_environment(settings);
  hold_stop_signals();
  raise_descriptor_limit();

  TAKT_ASSIGN_OR_RETURN(std::optional<TransferConfig> role, read_role(settings));
  LoadedModel loaded;  // outlives the service, which runs it
  Service service(service_config(settings));
  Reloader reloader(sources, std::move(config_watch), given, service);
  TAKT_RETURN_IF_ERROR(reloader.load_keys());
  TAKT_RETURN_IF_ERROR(
      service.open_outputs({.model_name = service.model_name(),
                            .simulated = settings.device == Settings::Device::kSim,
                            .request_log = settings.request_log,
                            .otlp_traces_endpoint = settings.otlp_traces_endpoint}));
  TAKT_ASSIGN_OR_RETURN(const Ports ports, open_ports(settings, reloader.needs_key(), service));

  Result<LoadedModel> result = load_model(settings);
  const bool stopped = result.status().code() == StatusCode::kCancelled;
  if (!result.ok()) exit_soon_regardless(stopped ? 0 : 1);  // a rank may be stuck in a collective
  if (stopped) return {};
  TAKT_ASSIGN_OR_RETURN(loaded, std::move(result));
  reloader.start(loaded);
  if (role) describe_blocks(loaded, settings, *role);
  service.start(loaded.served, loaded.engine, *loaded.model, role ? &*role : nullptr);
  ports.grpc->set_health(true, true);
  spdlog::info("ready in {:.2f} s: {}, context {}", to_seconds(Clock::now() - started_at),
               loaded.served.name, loaded.served.max_model_len);
  Status status = run(service, ports, reloader, settings);
  exit_soon_regardless(status.ok() ? 0 : 1);
  return status;
}

}  // namespace

Command serve_command() {
  return {.name = "serve",
          .summary = "Serve a model",
          .takes_settings = true,
          .logs_faults = true,
          .run = serve};
}

}  // namespace takt
