#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "command.h"
#include "loaded_model.h"
#include "logging.h"
#include "signals.h"
#include "takt/core/version.h"
#include "takt/grpc/server.h"
#include "takt/http/server.h"
#include "takt/service/service.h"

namespace takt {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};
// After a fault or the drain limit, for the errors to reach their clients.
constexpr std::chrono::seconds kFarewell{1};

ServiceConfig service_config(const Settings& settings) {
  return {.metrics = {.prefix = settings.metrics_prefix,
                      .model_name = settings.served_model_name.value_or(settings.model),
                      .buckets = settings.histogram_buckets.value_or(default_buckets())},
          .dispatch = {.targets = {.ttft = settings.ttft_target,
                                   .max_gap = settings.itl_target,
                                   .tpot = settings.tpot_target,
                                   .e2e = settings.e2e_target},
                       .max_unread_bytes = settings.max_unread_bytes,
                       .prefix_caching = settings.enable_prefix_caching},
          .max_request_bytes = settings.max_request_bytes};
}

// The usual soft limit of 1,024 descriptors is fewer than the clients of one GPU.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Ends early on a stop signal.
void wait_for_streams(const GrpcServer& grpc, const HttpServer& http, Duration limit) {
  const TimePoint end = Clock::now() + limit;
  while (grpc.open_streams() + http.open_requests() > 0 && Clock::now() < end &&
         !take_stop_signal(kPollInterval)) {
  }
}

// Every client has its answer by now, but tearing down waits for the step in flight, which may be
// long or hung.
void exit_soon_regardless(int code) {
  std::thread([code] {
    std::this_thread::sleep_for(std::chrono::seconds(3));
    spdlog::warn("exiting without waiting for the work in flight");
    std::_Exit(code);
  }).detach();
}

Status run(Service& service, GrpcServer& grpc, const HttpServer& http, Duration drain_timeout) {
  while (service.state() == Service::State::kReady && !take_stop_signal(kPollInterval)) {
  }
  service.drain();
  const bool live = service.state() != Service::State::kFailed;
  grpc.set_health(live, false);
  if (live) {
    spdlog::info("draining {} requests for up to {} s; a second signal stops at once",
                 service.open_calls(), to_seconds(drain_timeout));
    wait_for_streams(grpc, http, drain_timeout);
  }
  if (const int64_t left = service.open_calls(); left > 0) {
    spdlog::warn("ending {} unfinished requests", left);
  }
  service.abort();
  wait_for_streams(grpc, http, kFarewell);
  if (service.state() == Service::State::kFailed)
    return internal_error("stopped by an engine fault");
  spdlog::info("stopped");
  return {};
}

// Runs until SIGTERM, SIGINT or an engine fault.
Status serve(const SettingSources& sources) {
  const TimePoint started_at = Clock::now();
  TAKT_ASSIGN_OR_RETURN(const LoadedSettings given, sources.load());
  const Settings& settings = given.settings;
  start_logging(settings.log_level, settings.log_format);
  for (const std::string& warning : given.warnings) spdlog::warn("{}", warning);
  // A log reader that goes away must not take the server with it.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  hold_stop_signals();
  raise_descriptor_limit();

  LoadedModel loaded;  // outlives the service, which runs it
  Service service(service_config(settings));
  TAKT_ASSIGN_OR_RETURN(const auto http, HttpServer::listen(settings.host, settings.port,
                                                            settings.max_connections, service));
  TAKT_ASSIGN_OR_RETURN(const auto grpc, GrpcServer::listen(http->address(), settings.grpc_port,
                                                            settings.max_request_bytes, service));
  spdlog::info("takt {} listening on grpc://{}:{} and http://{}:{}", version(), http->address(),
               grpc->port(), http->address(), http->port());
  if (!http->is_loopback()) {
    spdlog::warn("anyone who can reach {} can use this server: it has no authentication",
                 http->address());
  }

  Result<LoadedModel> result = load_model(settings);
  if (result.status().code() == StatusCode::kCancelled) return {};
  TAKT_ASSIGN_OR_RETURN(loaded, std::move(result));
  service.start(loaded.served, loaded.engine, *loaded.model);
  grpc->set_health(true, true);
  spdlog::info("ready in {:.2f} s: {}, context {}", to_seconds(Clock::now() - started_at),
               loaded.served.name, loaded.served.max_model_len);
  Status status = run(service, *grpc, *http, settings.drain_timeout);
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
