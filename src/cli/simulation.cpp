#include "simulation.h"

#include <string>
#include <utility>

#include "sizing.h"
#include "takt/backend/sim/models.h"
#include "takt/cost/kernel_cost.h"

namespace takt {
namespace {

std::string gigabytes(int64_t bytes) {
  const int64_t tenths = (bytes + 50'000'000) / 100'000'000;
  return std::to_string(tenths / 10) + "." + std::to_string(tenths % 10) + " GB";
}

}  // namespace

Result<ModelShape> shape_on(bool gpu, const ModelConfig& config, const Settings& settings) {
  ModelShape shape = shape_of(config);
  shape.fp8_weights = settings.quantization == Settings::Quantization::kFp8;
  shape.int8_weights = settings.quantization == Settings::Quantization::kInt8;
  if (gpu && shape.int8_weights) {
    return invalid_argument(
        "quantization: int8 is for the CPU, and the hardware is a GPU; try fp8");
  }
  shape.fp8_cache = settings.kv_cache_dtype == Settings::KvCacheDtype::kFp8;
  if (!gpu && (shape.fp8_weights || shape.fp8_cache)) {
    return invalid_argument(std::string(shape.fp8_weights ? "quantization" : "kv-cache-dtype") +
                            ": fp8 needs a GPU, and the hardware is a CPU");
  }
  // The CPU and cuBLAS widen an FP8 checkpoint as they load it.
  if (gpu && config.stored_in_fp8 && settings.gemm != Settings::Gemm::kCublas) {
    shape.fp8_weights = true;
  }
  return shape;
}

Result<Simulation> find_simulation(const Settings& settings, HardwareProfile hardware,
                                   const std::function<Result<std::filesystem::path>()>& fetch) {
  Simulation found{.hardware = std::move(hardware)};
  std::error_code error;
  const bool is_folder = std::filesystem::is_directory(settings.model, error);
  if (const auto known = known_model(settings.model); known && !is_folder) {
    found.config = *known;
  } else {
    const Result<std::filesystem::path> folder = fetch();
    if (!folder.ok()) {
      std::string message = folder.status().message() + ". These models need no files:";
      for (const std::string& name : known_model_names()) message.append(" ").append(name);
      return Status(folder.status().code(), message);
    }
    found.folder = *folder;
    TAKT_ASSIGN_OR_RETURN(found.config, read_model_config(*folder));
  }
  TAKT_ASSIGN_OR_RETURN(found.shape, shape_on(found.hardware.is_gpu, found.config, settings));
  return found;
}

Result<MemoryPlan> simulated_memory(const Simulation& simulation, const Settings& settings,
                                    int32_t gpus) {
  TAKT_ASSIGN_OR_RETURN(const OpsConfig sizes,
                        size_buffers(simulation.config, simulation.device(), settings));
  return plan_memory(simulation.hardware,
                     {.model = simulation.shape,
                      .gpus = gpus,
                      .max_tokens = sizes.max_tokens,
                      .max_sequences = sizes.max_sequences,
                      .gpu_memory_utilization = settings.gpu_memory_utilization});
}

Result<plan::Replica> simulated_replica(const Simulation& simulation, const Settings& settings,
                                        int32_t gpus) {
  TAKT_ASSIGN_OR_RETURN(const OpsConfig sizes,
                        size_buffers(simulation.config, simulation.device(), settings));
  TAKT_ASSIGN_OR_RETURN(const MemoryPlan memory, simulated_memory(simulation, settings, gpus));
  const int64_t block_bytes = memory.cache_bytes_per_token * sizes.block_size;
  const int64_t bytes = settings.kv_cache_memory_bytes.value_or(memory.default_cache_bytes);
  // A cache of a set size is not held to gpu-memory-utilization.
  const int64_t room =
      settings.kv_cache_memory_bytes ? simulation.hardware.memory_bytes : memory.usable_bytes;
  const int64_t blocks_in_context =
      (int64_t{settings.max_model_len.value_or(1)} + sizes.block_size - 1) / sizes.block_size;
  const int64_t least = settings.kv_cache_memory_bytes.value_or(blocks_in_context * block_bytes);
  if (memory.weight_bytes + memory.buffer_bytes + least > room) {
    const bool is_asked = settings.kv_cache_memory_bytes || settings.max_model_len;
    return resource_exhausted("the model does not fit " + std::to_string(gpus) + " x " +
                              simulation.hardware.name + ": a device has " + gigabytes(room) +
                              " for " + gigabytes(memory.weight_bytes) + " of weights, " +
                              gigabytes(memory.buffer_bytes) + " of buffers and " +
                              (is_asked ? gigabytes(least) + " of KV cache" : "the KV cache"));
  }
  TAKT_ASSIGN_OR_RETURN(const int32_t blocks, count_blocks(bytes, block_bytes, sizes, settings));
  plan::Replica replica{.engine = engine_config(sizes, blocks, simulation.device(), settings),
                        .depth = simulation.hardware.is_gpu ? 2 : 1,
                        .max_model_len = fit_context(sizes, blocks),
                        .vocabulary_size = simulation.config.vocabulary_size};
  replica.engine.cost = make_step_cost(simulation.hardware, simulation.shape, gpus);
  replica.kv_bytes_per_token = memory.cache_bytes_per_token * gpus;
  if (const HardwareProfile& hardware = simulation.hardware; hardware.calibration) {
    replica.jitter = hardware.calibration->jitter;
    // A real server has no calibration, and learns its steps' times from this rough start.
    replica.seed = std::make_shared<KernelCost>(hardware.kernels, simulation.shape, gpus);
  }
  return replica;
}

}  // namespace takt
