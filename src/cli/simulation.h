#pragma once

// A model on a hardware profile, as `serve --device sim` and `plan` both set it up.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "takt/backend/sim/memory.h"
#include "takt/config/settings.h"
#include "takt/core/status.h"
#include "takt/cost/hardware.h"
#include "takt/model/config.h"
#include "takt/plan/replay.h"

namespace takt {

struct Simulation {
  std::optional<std::filesystem::path> folder;  // unset for a model that is known by name
  ModelConfig config;
  ModelShape shape;
  HardwareProfile hardware;

  // Whose defaults apply.
  Settings::Device device() const {
    return hardware.is_gpu ? Settings::Device::kSim : Settings::Device::kCpu;
  }
};

// The number formats that `settings` and the checkpoint come to on a GPU or a CPU.
Result<ModelShape> shape_on(bool gpu, const ModelConfig& config, const Settings& settings);

// A folder comes first, then a known name, and only then `fetch`.
Result<Simulation> find_simulation(const Settings& settings, HardwareProfile hardware,
                                   const std::function<Result<std::filesystem::path>()>& fetch);

Result<MemoryPlan> simulated_memory(const Simulation& simulation, const Settings& settings,
                                    int32_t gpus);

// One server on `gpus` GPUs. kResourceExhausted if it does not fit them.
Result<plan::Replica> simulated_replica(const Simulation& simulation, const Settings& settings,
                                        int32_t gpus);

}  // namespace takt
