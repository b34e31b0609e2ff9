#include "devices.h"

#include <spdlog/spdlog.h>

#include <cstdlib>

#include "progress_bar.h"
#include "signals.h"
#include "sizing.h"
#include "takt/backend/cpu/cpu_ops.h"
#include "takt/model/model.h"
#include "takt/model/parallel_model.h"

#ifdef TAKT_HAS_CUDA
#include "takt/backend/cuda/cuda_ops.h"
#include "takt/backend/cuda/self_check.h"
#endif

namespace takt {
namespace {

using Device = Settings::Device;
using std::filesystem::path;

Result<Device> find_device(Device wanted) {
  if (wanted == Device::kCpu) return Device::kCpu;
#ifdef TAKT_HAS_CUDA
  const Status gpu = find_cuda_device().status();
#else
  const Status gpu = unavailable("this build has no CUDA back end");
#endif
  if (gpu.ok()) return Device::kCuda;
  if (wanted == Device::kCuda) return gpu.within("device is cuda");
  spdlog::info("using the CPU: {}", gpu.message());
  return Device::kCpu;
}

Status check_formats(Device device, const Settings& settings) {
  if (device == Device::kCuda && settings.quantization == Settings::Quantization::kInt8) {
    return invalid_argument("quantization: int8 is for the CPU, and the device is cuda; try fp8");
  }
  if (device == Device::kCpu && settings.quantization == Settings::Quantization::kFp8) {
    return invalid_argument("quantization: fp8 needs a Hopper GPU (sm_90), and the device is cpu");
  }
  if (device == Device::kCpu && settings.kv_cache_dtype == Settings::KvCacheDtype::kFp8) {
    return invalid_argument(
        "kv-cache-dtype: fp8 needs a GPU of sm_90 or later, and the device is cpu");
  }
  return {};
}

// `owner` is an Ops or a ParallelModel. Returns how many blocks the cache has.
template <typename Owner>
Result<int32_t> allocate_cache(Owner& owner, const OpsConfig& sizes, const Settings& settings) {
  int64_t bytes = settings.kv_cache_memory_bytes.value_or(0);
  if (bytes == 0) {
    TAKT_ASSIGN_OR_RETURN(bytes, owner.default_cache_bytes());
  }
  TAKT_ASSIGN_OR_RETURN(const int32_t blocks,
                        count_blocks(bytes, owner.cache_bytes_per_block(), sizes, settings));
  TAKT_RETURN_IF_ERROR(owner.allocate_cache(blocks));
  spdlog::info("KV cache: {} tokens in blocks of {}, {:.1f} MiB", blocks * sizes.block_size,
               sizes.block_size,
               static_cast<double>(blocks * owner.cache_bytes_per_block()) / (1 << 20));
  return blocks;
}

Result<Placement> place_on(std::unique_ptr<Ops> ops, const path& folder, const ModelConfig& config,
                           const OpsConfig& sizes, const Settings& settings) {
  Placement placed{.ops = std::move(ops)};
  spdlog::info("loading {} on {}", folder.string(), placed.ops->description());
  std::unique_ptr<Model> model;
  {
    TAKT_ASSIGN_OR_RETURN(const auto checkpoint, open_checkpoint(folder, settings.load_format));
    ProgressBar bar("loading");
    TAKT_ASSIGN_OR_RETURN(model, Model::load(config, *checkpoint, *placed.ops, shown_on(bar)));
  }
  TAKT_ASSIGN_OR_RETURN(placed.blocks, allocate_cache(*placed.ops, sizes, settings));
  if (const Status recorded = model->record_pass(); !recorded.ok()) {
    spdlog::warn("small steps will be slower without graphs: {}", recorded.message());
  }
  placed.model = std::move(model);
  return placed;
}

#ifdef TAKT_HAS_CUDA
CudaOptions cuda_options(const Settings& settings) {
  CudaOptions options{.memory_utilization = settings.gpu_memory_utilization};
  if (settings.gemm == Settings::Gemm::kTakt) options.gemm = GemmChoice::kTakt;
  if (settings.gemm == Settings::Gemm::kCublas) options.gemm = GemmChoice::kCublas;
  options.fp8 = settings.quantization == Settings::Quantization::kFp8;
  options.fp8_cache = settings.kv_cache_dtype == Settings::KvCacheDtype::kFp8;
  options.gemm_table = settings.gemm_table;
  options.deterministic = settings.deterministic;
  return options;
}

Result<Placement> place_on_ranks(const std::shared_ptr<GpuGroup>& group, const CudaOptions& options,
                                 const path& folder, const ModelConfig& config,
                                 const OpsConfig& sizes, const Settings& settings,
                                 const std::function<void()>& on_progress) {
  const int32_t ranks = *settings.tensor_parallel_size;
  const ParallelModel::Sources sources{
      .ops =
          [=](const Shard& shard) { return make_cuda_ops(shard_of(sizes, shard), options, group); },
      .checkpoint = [folder,
                     format = settings.load_format] { return open_checkpoint(folder, format); }};
  spdlog::info("loading {} on {} GPUs", folder.string(), ranks);
  std::unique_ptr<ParallelModel> model;
  {
    ProgressBar bar("loading");
    const Progress progress = [&](std::string_view what, int64_t done, int64_t total) {
      on_progress();
      return shown_on(bar)(what, done, total);
    };
    TAKT_ASSIGN_OR_RETURN(model, ParallelModel::load(config, ranks, sources, progress));
  }
  spdlog::info("the first is {}, and the KV cache's size is that on each", model->description());
  Placement placed;
  TAKT_ASSIGN_OR_RETURN(placed.blocks, allocate_cache(*model, sizes, settings));
  if (settings.tensor_parallel_graphs) {
    TAKT_RETURN_IF_ERROR(model->record_pass().within("tensor-parallel-graphs"));
  }
  placed.model = std::move(model);
  return placed;
}

Result<Placement> place_on_gpus(const path& folder, const ModelConfig& config,
                                const OpsConfig& sizes, const Settings& settings,
                                const std::function<void()>& on_progress) {
  const int32_t ranks = settings.tensor_parallel_size.value_or(1);
  std::shared_ptr<GpuGroup> group;
  if (ranks > 1) {
    TAKT_ASSIGN_OR_RETURN(group, make_gpu_group(ranks));
  }
  const SelfCheckConfig how{.cache = default_self_check_cache(), .keep_going = [&] {
                              on_progress();
                              return !take_stop_signal(Duration::zero());
                            }};
  const ModelConfig part = ranks > 1 ? shard_of(config, {.rank = 0, .ranks = ranks}) : config;
  TAKT_ASSIGN_OR_RETURN(const SelfCheckReport report,
                        self_check(part, sizes.block_size, cuda_options(settings), how));
  std::unique_ptr<Ops> ops;
  if (!group) {
    TAKT_ASSIGN_OR_RETURN(ops, make_cuda_ops(sizes, report.options));
  }
  for (const std::string& note : report.notes) spdlog::info("{}", note);
  for (const std::string& warning : report.warnings) spdlog::warn("{}", warning);
  Result<Placement> placed =
      group ? place_on_ranks(group, report.options, folder, config, sizes, settings, on_progress)
            : place_on(std::move(ops), folder, config, sizes, settings);
  if (placed.ok()) placed->fallbacks = {report.gemm_gave_way, report.attention_gave_way};
  return placed;
}
#endif

}  // namespace

// A kernel that is loaded, or a route that NCCL connects, at its first use waits for the GPU, which
// may be waiting in a collective for a rank that this holds up.
void prepare_environment(const Settings& settings) {
  if (settings.tensor_parallel_size.value_or(1) == 1) return;
  setenv("CUDA_MODULE_LOADING", "EAGER", 0);  // NOLINT(concurrency-mt-unsafe): there is one thread
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);     // NOLINT(concurrency-mt-unsafe): the same
}

Result<Device> choose_device(const Settings& settings) {
  TAKT_ASSIGN_OR_RETURN(const Device device, find_device(settings.device));
  if (device == Device::kCpu && settings.tensor_parallel_size > 1) {
    return invalid_argument("tensor-parallel-size is for GPUs, and the device is cpu");
  }
  if (settings.deterministic && settings.tensor_parallel_size > 2) {
    return invalid_argument(
        "deterministic needs a tensor-parallel-size of 1 or 2: NCCL sums more in an order that "
        "depends on the batch");
  }
  TAKT_RETURN_IF_ERROR(check_formats(device, settings));
  return device;
}

bool is_emulated([[maybe_unused]] Device device) {
#ifdef TAKT_HAS_CUDA
  if (device == Device::kCuda) {
    const Result<std::string> name = find_cuda_device();
    return name.ok() && name->starts_with("Emulated ");
  }
#endif
  return false;
}

Result<std::unique_ptr<Checkpoint>> open_checkpoint(const path& folder,
                                                    Settings::LoadFormat format) {
  if (format == Settings::LoadFormat::kDummy) return dummy_checkpoint();
  return open_safetensors(folder);
}

Result<Placement> place_model([[maybe_unused]] Device device, const path& folder,
                              const ModelConfig& config, const OpsConfig& sizes,
                              const Settings& settings,
                              [[maybe_unused]] const std::function<void()>& on_progress) {
  if (settings.load_format == Settings::LoadFormat::kDummy) {
    spdlog::warn("load-format is dummy: the weights are random and the answers mean nothing");
  }
#ifdef TAKT_HAS_CUDA
  if (device == Device::kCuda) return place_on_gpus(folder, config, sizes, settings, on_progress);
#endif
  const CpuOptions options{.threads = settings.threads.value_or(0),
                           .int8 = settings.quantization == Settings::Quantization::kInt8};
  TAKT_ASSIGN_OR_RETURN(auto ops, make_cpu_ops(sizes, options));
  return place_on(std::move(ops), folder, config, sizes, settings);
}

std::optional<int> run_if_child([[maybe_unused]] std::span<const std::string> arguments) {
#ifdef TAKT_HAS_CUDA
  if (!arguments.empty() && arguments[0] == kSelfCheckCommand) {
    return self_check_child(arguments.subspan(1));
  }
#endif
  return std::nullopt;
}

}  // namespace takt
