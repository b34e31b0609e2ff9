#include "loaded_model.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>
#include <limits>

#include "logging.h"
#include "progress_bar.h"
#include "signals.h"
#include "takt/backend/cpu/cpu_ops.h"
#include "takt/hub/hub.h"
#include "takt/model/checkpoint.h"
#include "takt/model/config.h"

#ifdef TAKT_HAS_CUDA
#include "takt/backend/cuda/cuda_ops.h"
#include "takt/backend/cuda/self_check.h"
#endif

namespace takt {
namespace {

using Device = Settings::Device;
using std::filesystem::path;

struct DeviceOps {
  std::unique_ptr<Ops> ops;
  KernelFallbacks fallbacks;
};

Progress shown_on(ProgressBar& bar) {
  return [&bar](std::string_view what, int64_t done, int64_t total) {
    bar.update(what, done, total);
    return !take_stop_signal(Duration::zero());
  };
}

Result<Device> choose_device(Device wanted) {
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

Result<DeviceOps> make_checked_cuda_ops(const ModelConfig& model, const OpsConfig& config,
                                        const Settings& settings) {
  const SelfCheckConfig how{.cache = default_self_check_cache(),
                            .keep_going = [] { return !take_stop_signal(Duration::zero()); }};
  TAKT_ASSIGN_OR_RETURN(const SelfCheckReport report,
                        self_check(model, config.block_size, cuda_options(settings), how));
  DeviceOps made{.fallbacks = {report.gemm_gave_way, report.attention_gave_way}};
  TAKT_ASSIGN_OR_RETURN(made.ops, make_cuda_ops(config, report.options));
  for (const std::string& note : report.notes) spdlog::info("{}", note);
  for (const std::string& warning : report.warnings) spdlog::warn("{}", warning);
  return made;
}
#endif

Result<DeviceOps> make_ops([[maybe_unused]] Device device,
                           [[maybe_unused]] const ModelConfig& model, const OpsConfig& config,
                           const Settings& settings) {
#ifdef TAKT_HAS_CUDA
  if (device == Device::kCuda) return make_checked_cuda_ops(model, config, settings);
#endif
  DeviceOps made;
  TAKT_ASSIGN_OR_RETURN(made.ops, make_cpu_ops(config, {.threads = settings.threads.value_or(0)}));
  return made;
}

bool is_dummy(const Settings& settings) {
  return settings.load_format == Settings::LoadFormat::kDummy;
}

Result<path> fetch(const Settings& settings) {
  ProgressBar bar("downloading");
  return resolve_model({.model = settings.model,
                        .revision = settings.revision,
                        .weights = !is_dummy(settings),
                        .on_stale = warn_of_stale_model},
                       shown_on(bar));
}

Result<std::unique_ptr<Tokenizer>> load_tokenizer(const path& folder, const Settings& settings) {
  const path file = folder / "tokenizer.json";
  std::error_code error;
  if (!is_dummy(settings) || std::filesystem::exists(file, error)) return Tokenizer::load(file);
  spdlog::info("there is no tokenizer.json, so each byte is a token");
  return Tokenizer::bytes();
}

// A fault in the model's own template costs only the chats. Returns it for the clients, who are
// not shown the server's paths.
Result<std::string> load_chat_template(const path& folder, const Settings& settings,
                                       LoadedModel& loaded) {
  auto found = ChatTemplate::load(folder, settings.chat_template);
  if (!found.ok()) {
    if (settings.chat_template) return found.status();
    spdlog::warn("chats will be refused: {}", found.status().message());
    return "the model's chat template did not load (the server's log says why)";
  }
  loaded.chat_template = *std::move(found);
  if (loaded.chat_template) return "";
  spdlog::info("the model has no chat template, so chats will be refused");
  return "the model has no chat template";
}

// A fine-tuned model may name its end of turn only in the tokenizer's files.
std::vector<TokenId> all_eos_tokens(std::vector<TokenId> tokens, const Tokenizer& tokenizer,
                                    int32_t vocabulary_size) {
  const std::optional<TokenId> own = tokenizer.eos_token();
  if (own && *own < vocabulary_size && std::ranges::count(tokens, *own) == 0)
    tokens.push_back(*own);
  spdlog::info("end-of-sequence tokens: [{}]", fmt::join(tokens, ", "));
  return tokens;
}

Result<std::unique_ptr<Model>> load_weights(const path& folder, const ModelConfig& config, Ops& ops,
                                            const Settings& settings) {
  std::unique_ptr<Checkpoint> checkpoint;
  if (is_dummy(settings)) {
    spdlog::warn("load-format is dummy: the weights are random and the answers mean nothing");
    checkpoint = dummy_checkpoint();
  } else {
    TAKT_ASSIGN_OR_RETURN(checkpoint, open_safetensors(folder));
  }
  ProgressBar bar("loading");
  return Model::load(config, *checkpoint, ops, shown_on(bar));
}

Result<OpsConfig> size_buffers(const ModelConfig& model, Device device, const Settings& settings) {
  if (model.positions_without_window) {
    spdlog::warn("the model's sliding window caps its context at {} tokens instead of {}",
                 model.max_positions, *model.positions_without_window);
  }
  if (settings.max_model_len > model.max_positions) {
    return invalid_argument(fmt::format("max-model-len is {}, but the model's context is {}",
                                        *settings.max_model_len, model.max_positions));
  }
  OpsConfig config = ops_config(model);
  config.block_size = settings.block_size_on(device);
  config.max_sequences = settings.max_num_seqs;
  config.max_positions = settings.max_model_len.value_or(model.max_positions);
  config.max_tokens = settings.max_num_batched_tokens_on(device);
  if (!settings.enable_chunked_prefill && !settings.max_num_batched_tokens) {
    // Every prompt then has to fit one step.
    config.max_tokens = std::max(config.max_tokens, config.max_positions);
  }
  return config;
}

// Returns how many blocks it has.
Result<int32_t> allocate_cache(Ops& ops, const OpsConfig& config, const Settings& settings) {
  int64_t bytes = settings.kv_cache_memory_bytes.value_or(0);
  if (bytes == 0) {
    TAKT_ASSIGN_OR_RETURN(bytes, ops.default_cache_bytes());
  }
  const int64_t block_bytes = ops.cache_bytes_per_block();
  // Slots are numbered in 32 bits.
  const int64_t blocks = std::min<int64_t>(bytes / block_bytes,
                                           std::numeric_limits<int32_t>::max() / config.block_size);
  const int64_t needed =
      (int64_t{settings.max_model_len.value_or(1)} + config.block_size - 1) / config.block_size;
  if (blocks < needed) {
    return invalid_argument(fmt::format(
        "the KV cache has {} bytes, which hold {} tokens, but {} needs {} bytes; raise "
        "kv-cache-memory-bytes",
        bytes, blocks * config.block_size,
        settings.max_model_len ? fmt::format("max-model-len {}", *settings.max_model_len)
                               : "one block",
        needed * block_bytes));
  }
  TAKT_RETURN_IF_ERROR(ops.allocate_cache(static_cast<int32_t>(blocks)));
  spdlog::info("KV cache: {} tokens in blocks of {}, {:.1f} MiB", blocks * config.block_size,
               config.block_size, static_cast<double>(blocks * block_bytes) / (1 << 20));
  return static_cast<int32_t>(blocks);
}

Sampling default_sampling(const GenerationDefaults& defaults) {
  Sampling sampling;
  sampling.temperature = defaults.temperature.value_or(sampling.temperature);
  sampling.top_p = defaults.top_p.value_or(sampling.top_p);
  sampling.top_k = defaults.top_k.value_or(sampling.top_k);
  sampling.min_p = defaults.min_p.value_or(sampling.min_p);
  sampling.repetition_penalty = defaults.repetition_penalty.value_or(sampling.repetition_penalty);
  spdlog::info(
      "request defaults: temperature {}, top_p {}, top_k {}, min_p {}, "
      "repetition_penalty {}",
      sampling.temperature, sampling.top_p, sampling.top_k, sampling.min_p,
      sampling.repetition_penalty);
  return sampling;
}

EngineConfig engine_config(const OpsConfig& sizes, int32_t blocks, const Settings& settings) {
  return {.scheduler = {.num_blocks = blocks,
                        .block_size = sizes.block_size,
                        .max_num_seqs = sizes.max_sequences,
                        .max_num_batched_tokens = sizes.max_tokens,
                        .enable_chunked_prefill = settings.enable_chunked_prefill,
                        .enable_prefix_caching = settings.enable_prefix_caching,
                        .max_queue_time = settings.max_queue_time},
          .max_num_waiting_reqs = settings.max_num_waiting_reqs,
          .max_num_waiting_tokens = settings.max_num_waiting_tokens};
}

int32_t fit_context(const OpsConfig& sizes, int32_t blocks) {
  const int32_t pool_tokens = blocks * sizes.block_size;
  if (pool_tokens >= sizes.max_positions) return sizes.max_positions;
  spdlog::warn("max-model-len shrinks from the model's {} to {}, all that the KV cache holds",
               sizes.max_positions, pool_tokens);
  return pool_tokens;
}

}  // namespace

Result<LoadedModel> load_model(const Settings& settings) {
  // What fails quickly comes before the weights.
  TAKT_ASSIGN_OR_RETURN(const Device device, choose_device(settings.device));
  if (device == Device::kCpu && settings.quantization == Settings::Quantization::kFp8) {
    return invalid_argument("quantization: fp8 needs a Hopper GPU (sm_90), and the device is cpu");
  }
  if (device == Device::kCpu && settings.kv_cache_dtype == Settings::KvCacheDtype::kFp8) {
    return invalid_argument(
        "kv-cache-dtype: fp8 needs a GPU of sm_90 or later, and the device is cpu");
  }
  TAKT_ASSIGN_OR_RETURN(const path folder, fetch(settings));
  TAKT_ASSIGN_OR_RETURN(const ModelConfig config, read_model_config(folder));
  TAKT_ASSIGN_OR_RETURN(const GenerationDefaults defaults,
                        read_generation_defaults(folder, config));
  TAKT_ASSIGN_OR_RETURN(const OpsConfig sizes, size_buffers(config, device, settings));

  LoadedModel loaded;
  TAKT_ASSIGN_OR_RETURN(loaded.tokenizer, load_tokenizer(folder, settings));
  TAKT_ASSIGN_OR_RETURN(const std::string chat_fault, load_chat_template(folder, settings, loaded));
  TAKT_ASSIGN_OR_RETURN(DeviceOps made, make_ops(device, config, sizes, settings));
  loaded.ops = std::move(made.ops);
  spdlog::info("loading {} on {}", folder.string(), loaded.ops->description());
  TAKT_ASSIGN_OR_RETURN(loaded.model, load_weights(folder, config, *loaded.ops, settings));
  TAKT_ASSIGN_OR_RETURN(const int32_t blocks, allocate_cache(*loaded.ops, sizes, settings));
  if (const Status recorded = loaded.model->record_pass(); !recorded.ok()) {
    spdlog::warn("small steps will be slower without graphs: {}", recorded.message());
  }

  loaded.engine = engine_config(sizes, blocks, settings);
  loaded.served = {
      .name = settings.served_model_name.value_or(settings.model),
      .source = settings.model,
      .device = device == Device::kCuda ? "cuda" : "cpu",
      .tokenizer = loaded.tokenizer.get(),
      .chat_template = loaded.chat_template.get(),
      .chat_fault = chat_fault,
      .vocabulary_size = config.vocabulary_size,
      .max_model_len = fit_context(sizes, blocks),
      .max_output_tokens = settings.max_output_tokens,
      .eos_tokens = all_eos_tokens(defaults.eos_tokens, *loaded.tokenizer, config.vocabulary_size),
      .defaults = default_sampling(defaults)};
  loaded.served.fallbacks = made.fallbacks;
  return loaded;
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
