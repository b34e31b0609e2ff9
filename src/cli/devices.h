#pragma once

// Puts a model's weights and KV cache on the CPU, a GPU or several.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "takt/config/settings.h"
#include "takt/core/backend.h"
#include "takt/core/status.h"
#include "takt/metrics/metrics.h"
#include "takt/model/checkpoint.h"
#include "takt/model/config.h"
#include "takt/model/ops.h"

namespace takt {

// Sets what NVIDIA's libraries read from the environment. Call it before starting any thread.
void prepare_environment(const Settings& settings);

// The CPU or CUDA, if it can run what the settings ask for.
Result<Settings::Device> choose_device(const Settings& settings);

bool is_emulated(Settings::Device device);

Result<std::unique_ptr<Checkpoint>> open_checkpoint(const std::filesystem::path& folder,
                                                    Settings::LoadFormat format);

struct Placement {
  std::unique_ptr<Ops> ops;  // null with several GPUs, where each rank owns its own
  std::unique_ptr<Backend> model;
  int32_t blocks = 0;
  KernelFallbacks fallbacks;
};

// A stop signal makes it kCancelled. It calls `on_progress` as the work goes on.
Result<Placement> place_model(Settings::Device device, const std::filesystem::path& folder,
                              const ModelConfig& config, const OpsConfig& sizes,
                              const Settings& settings, const std::function<void()>& on_progress);

// place_model() starts this program again to check a GPU's kernels. If the arguments say that this
// is that process, does its work and returns its exit code.
std::optional<int> run_if_child(std::span<const std::string> arguments);

}  // namespace takt
