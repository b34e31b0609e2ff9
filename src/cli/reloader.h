#pragma once

#include <optional>

#include "command.h"
#include "loaded_model.h"
#include "takt/config/access.h"
#include "takt/config/reload.h"
#include "takt/service/service.h"

namespace takt {

DispatchConfig dispatch_config(const Settings& settings);

// Keeps a running service in step with the config file and the tenants file.
class Reloader {
 public:
  // `config_watch` must have been made before `running` was read, so that no edit falls between.
  Reloader(SettingSources sources, FileWatch config_watch, LoadedSettings running,
           Service& service);

  // Before the ports open.
  Status load_keys();
  bool needs_key() const { return access_.needs_key(); }

  // Once the model has loaded.
  void start(const LoadedModel& model);

  // Reloads after a change or a SIGHUP. Call it often: a change takes two calls to notice.
  void poll();

 private:
  // Whether anything changed. After a fault, nothing has.
  Result<bool> reload_settings();
  Result<bool> reload_tenants();
  void apply_limits();
  void export_limits() const;
  void report_targets();

  const SettingSources sources_;
  FileWatch config_watch_;
  FileWatch tenants_watch_;
  LoadedSettings running_;
  AccessConfig access_;
  Service& service_;

  Settings::Device device_ = Settings::Device::kCpu;
  int32_t context_ = 0;
  Ceilings ceilings_;
  EngineConfig engine_;
  EffectiveTargets reported_;
};

}  // namespace takt
