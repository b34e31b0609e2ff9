#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "takt/config/settings.h"
#include "takt/core/status.h"
#include "takt/engine/types.h"
#include "takt/model/model.h"
#include "takt/model/ops.h"
#include "takt/service/served_model.h"
#include "takt/text/chat_template.h"
#include "takt/text/tokenizer.h"

namespace takt {

// A model on its device, with its KV cache: all that Service::start() needs.
struct LoadedModel {
  std::unique_ptr<Tokenizer> tokenizer;
  std::unique_ptr<ChatTemplate> chat_template;
  std::unique_ptr<Ops> ops;
  std::unique_ptr<Model> model;
  ServedModel served;
  EngineConfig engine;
};

// Picks the device, downloads what is missing and loads. A stop signal makes it kCancelled.
Result<LoadedModel> load_model(const Settings& settings);

// load_model() starts this program again to check a GPU's kernels. If the arguments say that this
// is that process, does its work and returns its exit code.
std::optional<int> run_if_child(std::span<const std::string> arguments);

}  // namespace takt
