#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "takt/config/settings.h"
#include "takt/core/backend.h"
#include "takt/core/status.h"
#include "takt/cost/calibrate.h"
#include "takt/engine/types.h"
#include "takt/model/ops.h"
#include "takt/service/served_model.h"
#include "takt/text/chat_template.h"
#include "takt/text/tokenizer.h"

namespace takt {

// What timing steps on a real device needs, and the rates that start-up found.
struct Machine {
  ModelShape shape;  // on one device
  ProbeLimits limits;
  bool is_emulated = false;  // so its times mean nothing
  KernelRates rates;
};

// A model on its device, with its KV cache: all that Service::start() needs.
struct LoadedModel {
  // Whose defaults apply: never kAuto, and kCpu also for a simulated CPU.
  Settings::Device device = Settings::Device::kCpu;
  std::unique_ptr<Tokenizer> tokenizer;
  std::unique_ptr<ChatTemplate> chat_template;
  std::unique_ptr<Ops> ops;  // null when simulated, or on several GPUs
  std::unique_ptr<Backend> model;
  ServedModel served;
  EngineConfig engine;
  Machine machine;
  // For transfers. A real model has a fingerprint only with a prefill-key.
  std::string fingerprint;
  std::optional<int64_t> simulated_block_bytes;  // what a block would weigh on the real device
};

// The model's folder, downloaded if need be.
Result<std::filesystem::path> fetch_model(const Settings& settings, bool weights);

// Picks the device, downloads what is missing and loads. A stop signal makes it kCancelled.
Result<LoadedModel> load_model(const Settings& settings);

}  // namespace takt
