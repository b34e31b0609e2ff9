#include "reloader.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "live_limits.h"
#include "signals.h"

namespace takt {
namespace {

std::string policy_name(Settings::SchedulingPolicy policy) {
  if (policy == Settings::SchedulingPolicy::kTargets) return "targets";
  return policy == Settings::SchedulingPolicy::kFcfs ? "fcfs" : "static";
}

}  // namespace

DispatchConfig dispatch_config(const Settings& settings) {
  return {.targets = {.ttft = settings.ttft_target,
                      .max_gap = settings.itl_target,
                      .tpot = settings.tpot_target,
                      .e2e = settings.e2e_target},
          .max_unread_bytes = settings.max_unread_bytes,
          .prefix_caching = settings.enable_prefix_caching,
          .scheduling_policy = policy_name(settings.scheduling_policy)};
}

Reloader::Reloader(SettingSources sources, FileWatch config_watch, LoadedSettings running,
                   Service& service)
    : sources_(std::move(sources)),
      config_watch_(std::move(config_watch)),
      tenants_watch_(running.settings.tenants),
      running_(std::move(running)),
      service_(service) {}

Status Reloader::load_keys() {
  TAKT_ASSIGN_OR_RETURN(access_, load_access(running_.settings));
  service_.access().configure(access_);
  return {};
}

void Reloader::start(const LoadedModel& model) {
  const Settings& settings = running_.settings;
  device_ = model.device;
  context_ = model.served.max_model_len;
  engine_ = model.engine;
  ceilings_ = {.seqs = settings.max_num_seqs_ceiling_on(),
               .batched_tokens = settings.max_num_batched_tokens_ceiling_on(device_, context_)};
  export_limits();
}

void Reloader::poll() {
  report_targets();
  const bool config_changed = config_watch_.poll();
  const bool tenants_changed = tenants_watch_.poll();
  if (!take_reload_signal() && !config_changed && !tenants_changed) return;
  config_watch_.settle();
  tenants_watch_.settle();

  // Each file stands alone, so that a slip in the settings does not keep a revoked key alive.
  bool rejected = false;
  bool changed = false;
  for (const Result<bool>& result : {reload_settings(), reload_tenants()}) {
    if (!result.ok()) spdlog::error("reload rejected: {}", result.status().message());
    rejected = rejected || !result.ok();
    changed = changed || (result.ok() && *result);
  }
  if (!rejected && !changed) spdlog::info("reload changed nothing");
  const ReloadResult accepted = changed ? ReloadResult::kApplied : ReloadResult::kUnchanged;
  service_.metrics().config_reloaded(rejected ? ReloadResult::kRejected : accepted);
}

Result<bool> Reloader::reload_settings() {
  if (!sources_.config_path || config_watch_.is_special()) return false;
  if (config_watch_.emptied()) {
    return invalid_argument(*sources_.config_path +
                            " is empty; to go back to the defaults, leave a comment in it");
  }
  TAKT_ASSIGN_OR_RETURN(const LoadedSettings edited, sources_.load());
  TAKT_ASSIGN_OR_RETURN(Reload reload, plan_reload(running_, edited, ceilings_));
  running_ = std::move(reload.next);
  for (const std::string& masked : reload.masked) {
    spdlog::warn("an edit is masked: {}, which beats the file", masked);
  }
  service_.metrics().set_restart_pending(!reload.needs_restart.empty());
  if (!reload.needs_restart.empty()) {
    spdlog::warn("an edit needs a restart: {}", fmt::join(reload.needs_restart, ", "));
  }
  if (reload.changed.empty()) return false;
  apply_limits();
  spdlog::info("reload applied: {}", fmt::join(reload.changed, ", "));
  return true;
}

Result<bool> Reloader::reload_tenants() {
  if (tenants_watch_.is_special()) return false;
  TAKT_ASSIGN_OR_RETURN(AccessConfig access, load_access(running_.settings));
  if (!access.tenants || access == access_) return false;
  service_.access().configure(access);
  spdlog::info("reload applied: {} tenants", access.tenants->size());
  access_ = std::move(access);
  return true;
}

void Reloader::apply_limits() {
  // An automatic budget stays within the buffers that were sized at start-up.
  Settings settings = running_.settings;
  settings.max_num_batched_tokens_ceiling = ceilings_.batched_tokens;
  apply_live_settings(settings, device_, context_, engine_);
  service_.reconfigure({.engine = engine_,
                        .dispatch = dispatch_config(settings),
                        .max_output_tokens = settings.max_output_tokens});
  export_limits();
  const int32_t budget = engine_.scheduler.max_num_batched_tokens;
  if (!settings.enable_chunked_prefill && budget < context_) {
    spdlog::warn(
        "without chunked prefill, prompts over {} tokens are refused (max-num-batched-tokens)",
        budget);
  }
}

void Reloader::export_limits() const {
  const SchedulerConfig& scheduler = engine_.scheduler;
  Metrics& metrics = service_.metrics();
  metrics.set_limit("max-num-seqs", scheduler.max_num_seqs);
  metrics.set_limit("max-num-seqs-ceiling", ceilings_.seqs);
  metrics.set_limit("max-num-batched-tokens", scheduler.max_num_batched_tokens);
  metrics.set_limit("max-num-batched-tokens-ceiling", ceilings_.batched_tokens);
  metrics.set_limit("enable-chunked-prefill", scheduler.enable_chunked_prefill ? 1 : 0);
  metrics.set_limit("max-num-waiting-reqs", engine_.max_num_waiting_reqs);
  metrics.set_limit("max-num-waiting-tokens", static_cast<double>(engine_.max_num_waiting_tokens));
  metrics.set_limit("max-queue-time", to_seconds(scheduler.max_queue_time));
  metrics.set_limit("max-output-tokens", running_.settings.max_output_tokens);
  metrics.set_limit("max-model-len", context_);
}

void Reloader::report_targets() {
  const EffectiveTargets now = service_.stats().targets;
  const EffectiveTargets before = std::exchange(reported_, now);
  if (now.impossible && !before.impossible) {
    spdlog::warn("a target is impossible: the fastest step takes {:.3g} ms; serving best effort",
                 to_milliseconds(now.fastest_step));
  }
  if (now.ttft && now.itl && (now.ttft != before.ttft || now.itl != before.itl)) {
    spdlog::info("targets in force: TTFT {:.1f} ms, worst gap {:.1f} ms",
                 to_milliseconds(*now.ttft), to_milliseconds(*now.itl));
  }
}

}  // namespace takt
