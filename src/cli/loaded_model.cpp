#include "loaded_model.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>

#include "logging.h"
#include "progress_bar.h"
#include "signals.h"
#include "simulation.h"
#include "sizing.h"
#include "takt/backend/cpu/cpu_ops.h"
#include "takt/backend/sim/sim_backend.h"
#include "takt/cost/kernel_cost.h"
#include "takt/hub/hub.h"
#include "takt/model/checkpoint.h"
#include "takt/model/config.h"
#include "takt/model/model.h"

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
  const CpuOptions options{.threads = settings.threads.value_or(0),
                           .int8 = settings.quantization == Settings::Quantization::kInt8};
  TAKT_ASSIGN_OR_RETURN(made.ops, make_cpu_ops(config, options));
  return made;
}

bool is_dummy(const Settings& settings) {
  return settings.load_format == Settings::LoadFormat::kDummy;
}

bool has_tokenizer(const std::optional<path>& folder) {
  std::error_code error;
  return folder && std::filesystem::exists(*folder / "tokenizer.json", error);
}

Result<std::unique_ptr<Tokenizer>> load_tokenizer(const std::optional<path>& folder, bool needed) {
  if (needed || has_tokenizer(folder)) return Tokenizer::load(*folder / "tokenizer.json");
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

// Returns how many blocks it has.
Result<int32_t> allocate_cache(Ops& ops, const OpsConfig& sizes, const Settings& settings) {
  int64_t bytes = settings.kv_cache_memory_bytes.value_or(0);
  if (bytes == 0) {
    TAKT_ASSIGN_OR_RETURN(bytes, ops.default_cache_bytes());
  }
  TAKT_ASSIGN_OR_RETURN(const int32_t blocks,
                        count_blocks(bytes, ops.cache_bytes_per_block(), sizes, settings));
  TAKT_RETURN_IF_ERROR(ops.allocate_cache(blocks));
  spdlog::info("KV cache: {} tokens in blocks of {}, {:.1f} MiB", blocks * sizes.block_size,
               sizes.block_size,
               static_cast<double>(blocks * ops.cache_bytes_per_block()) / (1 << 20));
  return blocks;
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

ServedModel describe(const LoadedModel& loaded, const ModelConfig& config, int32_t context,
                     const GenerationDefaults& defaults, const Settings& settings) {
  if (config.positions_without_window) {
    spdlog::warn("the model's sliding window caps its context at {} tokens instead of {}",
                 config.max_positions, *config.positions_without_window);
  }
  if (context < settings.max_model_len.value_or(config.max_positions)) {
    spdlog::warn("max-model-len shrinks from the model's {} to {}, all that the KV cache holds",
                 config.max_positions, context);
  }
  return {
      .name = settings.served_model_name.value_or(settings.model),
      .source = settings.model,
      .tokenizer = loaded.tokenizer.get(),
      .chat_template = loaded.chat_template.get(),
      .vocabulary_size = config.vocabulary_size,
      .max_model_len = context,
      .max_output_tokens = settings.max_output_tokens,
      .eos_tokens = all_eos_tokens(defaults.eos_tokens, *loaded.tokenizer, config.vocabulary_size),
      .defaults = default_sampling(defaults)};
}

// Scales the usual proportions of the device's kernels to a few timed steps.
Status seed_cost(LoadedModel& loaded) {
  Machine& machine = loaded.machine;
  machine.rates = typical_cpu_rates();
  if (loaded.device == Device::kCuda) {
    TAKT_ASSIGN_OR_RETURN(const HardwareProfile h100, load_profile("h100-sxm"));
    machine.rates = h100.kernels;
  }
  if (!machine.is_emulated) {
    TAKT_ASSIGN_OR_RETURN(const auto steps, time_few_steps(*loaded.model, machine.limits));
    machine.rates = scale_rates(machine.rates, machine.shape, steps);
    spdlog::info("steps took {:.3g} ms for 1 token and {:.3g} ms for {}", 1e3 * steps[0].seconds,
                 1e3 * steps.back().seconds, steps.back().shape.tokens);
  }
  loaded.engine.cost = std::make_shared<KernelCost>(machine.rates, machine.shape);
  return {};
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

Result<LoadedModel> load_real(const Settings& settings) {
  // What fails quickly comes before the weights.
  TAKT_ASSIGN_OR_RETURN(const Device device, choose_device(settings.device));
  TAKT_RETURN_IF_ERROR(check_formats(device, settings));
  TAKT_ASSIGN_OR_RETURN(const path folder, fetch_model(settings, !is_dummy(settings)));
  TAKT_ASSIGN_OR_RETURN(const ModelConfig config, read_model_config(folder));
  TAKT_ASSIGN_OR_RETURN(const GenerationDefaults defaults,
                        read_generation_defaults(folder, config));
  TAKT_ASSIGN_OR_RETURN(const OpsConfig sizes, size_buffers(config, device, settings));
  TAKT_ASSIGN_OR_RETURN(const ModelShape shape,
                        shape_on(device == Device::kCuda, config, settings));

  LoadedModel loaded{.device = device};
  TAKT_ASSIGN_OR_RETURN(loaded.tokenizer, load_tokenizer(folder, !is_dummy(settings)));
  TAKT_ASSIGN_OR_RETURN(const std::string chat_fault, load_chat_template(folder, settings, loaded));
  TAKT_ASSIGN_OR_RETURN(DeviceOps made, make_ops(device, config, sizes, settings));
  loaded.ops = std::move(made.ops);
  spdlog::info("loading {} on {}", folder.string(), loaded.ops->description());
  TAKT_ASSIGN_OR_RETURN(auto model, load_weights(folder, config, *loaded.ops, settings));
  TAKT_ASSIGN_OR_RETURN(const int32_t blocks, allocate_cache(*loaded.ops, sizes, settings));
  if (const Status recorded = model->record_pass(); !recorded.ok()) {
    spdlog::warn("small steps will be slower without graphs: {}", recorded.message());
  }
  loaded.model = std::move(model);

  loaded.engine = engine_config(sizes, blocks, device, settings);
  loaded.served = describe(loaded, config, fit_context(sizes, blocks), defaults, settings);
  loaded.served.device = device == Device::kCuda ? "cuda" : "cpu";
  loaded.served.chat_fault = chat_fault;
  loaded.served.fallbacks = made.fallbacks;
  loaded.machine = {.shape = shape,
                    .limits = {.num_blocks = blocks,
                               .block_size = sizes.block_size,
                               .max_tokens = sizes.max_tokens,
                               .max_sequences = sizes.max_sequences,
                               .max_positions = sizes.max_positions,
                               .vocabulary_size = sizes.vocabulary_size,
                               .sampling = loaded.served.defaults},
                    .is_emulated = is_emulated(device)};
  TAKT_RETURN_IF_ERROR(seed_cost(loaded));
  return loaded;
}

Result<std::vector<TokenId>> filler_tokens(const ServedModel& served) {
  TAKT_ASSIGN_OR_RETURN(
      std::vector<TokenId> tokens,
      served.tokenizer->encode(" This answer is simulated and no model wrote it.", false));
  std::erase_if(tokens, [&](TokenId token) {
    return token >= served.vocabulary_size || std::ranges::count(served.eos_tokens, token) > 0;
  });
  if (tokens.empty()) tokens.push_back(served.vocabulary_size - 1);
  return tokens;
}

// A model that came without its tokenizer gets a stand-in for its template too.
Result<std::string> load_simulated_template(const std::optional<path>& folder,
                                            const Settings& settings, LoadedModel& loaded) {
  if (settings.chat_template || has_tokenizer(folder)) {
    const path files = folder ? *folder : path(*settings.chat_template).parent_path();
    return load_chat_template(files, settings, loaded);
  }
  TAKT_ASSIGN_OR_RETURN(
      loaded.chat_template,
      ChatTemplate::from_text("{% for message in messages %}{{ message.role }}: "
                              "{{ message.content }}\n{% endfor %}"
                              "{% if add_generation_prompt %}assistant:{% endif %}"));
  return "";
}

Result<LoadedModel> load_simulated(const Settings& settings) {
  TAKT_ASSIGN_OR_RETURN(HardwareProfile hardware, load_profile(settings.hardware));
  TAKT_ASSIGN_OR_RETURN(
      const Simulation simulation,
      find_simulation(settings, std::move(hardware), [&] { return fetch_model(settings, false); }));
  TAKT_ASSIGN_OR_RETURN(const plan::Replica replica, simulated_replica(simulation, settings, 1));
  spdlog::warn("simulated: no model runs, answers are filler, and steps take what they would on {}",
               simulation.hardware.name);
  spdlog::info("the hardware profile is {}", simulation.hardware.evidence);
  const SchedulerConfig& pool = replica.engine.scheduler;
  spdlog::info("KV cache: {} tokens in blocks of {}", pool.num_blocks * pool.block_size,
               pool.block_size);

  LoadedModel loaded{.device = simulation.device(), .engine = replica.engine};
  GenerationDefaults defaults;
  TAKT_ASSIGN_OR_RETURN(loaded.tokenizer, load_tokenizer(simulation.folder, false));
  if (simulation.folder) {
    TAKT_ASSIGN_OR_RETURN(defaults,
                          read_generation_defaults(*simulation.folder, simulation.config));
  }
  TAKT_ASSIGN_OR_RETURN(const std::string chat_fault,
                        load_simulated_template(simulation.folder, settings, loaded));
  loaded.served = describe(loaded, simulation.config, replica.max_model_len, defaults, settings);
  loaded.served.device = "sim";
  loaded.served.chat_fault = chat_fault;
  TAKT_ASSIGN_OR_RETURN(std::vector<TokenId> filler, filler_tokens(loaded.served));
  loaded.model = std::make_unique<SimBackend>(SimConfig{.cost = replica.engine.cost,
                                                        .depth = replica.depth,
                                                        .vocabulary_size = replica.vocabulary_size,
                                                        .filler = std::move(filler)});
  return loaded;
}

}  // namespace

Result<path> fetch_model(const Settings& settings, bool weights) {
  ProgressBar bar("downloading");
  return resolve_model({.model = settings.model,
                        .revision = settings.revision,
                        .weights = weights,
                        .on_stale = warn_of_stale_model},
                       shown_on(bar));
}

Result<LoadedModel> load_model(const Settings& settings) {
  return settings.device == Device::kSim ? load_simulated(settings) : load_real(settings);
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
