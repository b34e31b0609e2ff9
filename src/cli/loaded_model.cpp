#include "loaded_model.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>

#include "devices.h"
#include "logging.h"
#include "progress_bar.h"
#include "simulation.h"
#include "sizing.h"
#include "takt/backend/sim/sim_backend.h"
#include "takt/cost/kernel_cost.h"
#include "takt/hub/hub.h"
#include "takt/model/checkpoint.h"
#include "takt/model/config.h"
#include "watchdog.h"

namespace takt {
namespace {

using Device = Settings::Device;
using std::filesystem::path;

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

std::string number_formats(const ModelShape& shape) {
  if (shape.int8_weights) return " int8";
  return shape.fp8_weights ? " fp8" : "";
}

Result<LoadedModel> load_real(const Settings& settings) {
  // What fails quickly comes before the weights.
  TAKT_ASSIGN_OR_RETURN(const Device device, choose_device(settings));
  TAKT_ASSIGN_OR_RETURN(const path folder, fetch_model(settings, !is_dummy(settings)));
  TAKT_ASSIGN_OR_RETURN(const ModelConfig config, read_model_config(folder));
  const int32_t gpus = settings.tensor_parallel_size.value_or(1);
  TAKT_RETURN_IF_ERROR(check_ranks(config, gpus));
  TAKT_ASSIGN_OR_RETURN(const GenerationDefaults defaults,
                        read_generation_defaults(folder, config));
  TAKT_ASSIGN_OR_RETURN(const OpsConfig sizes, size_buffers(config, device, settings));
  TAKT_ASSIGN_OR_RETURN(const ModelShape shape,
                        shape_on(device == Device::kCuda, config, settings));

  LoadedModel loaded{.device = device};
  TAKT_ASSIGN_OR_RETURN(loaded.tokenizer, load_tokenizer(folder, !is_dummy(settings)));
  TAKT_ASSIGN_OR_RETURN(const std::string chat_fault, load_chat_template(folder, settings, loaded));
  std::optional<Watchdog> watchdog;
  if (gpus > 1) watchdog.emplace(settings.step_timeout);
  const auto feed = [&] {
    if (watchdog) watchdog->feed();
  };
  TAKT_ASSIGN_OR_RETURN(Placement made, place_model(device, folder, config, sizes, settings, feed));
  feed();
  loaded.ops = std::move(made.ops);
  loaded.model = std::move(made.model);
  const int32_t blocks = made.blocks;
  if (settings.prefill_key) {
    TAKT_ASSIGN_OR_RETURN(const auto checkpoint, open_checkpoint(folder, settings.load_format));
    TAKT_ASSIGN_OR_RETURN(loaded.fingerprint, fingerprint(config, *checkpoint));
    loaded.fingerprint += number_formats(shape);
  }

  loaded.engine = engine_config(sizes, blocks, device, settings);
  loaded.served = describe(loaded, config, fit_context(sizes, blocks), defaults, settings);
  loaded.served.device = device == Device::kCuda ? "cuda" : "cpu";
  loaded.served.chat_fault = chat_fault;
  loaded.served.fallbacks = made.fallbacks;
  loaded.machine = {.shape = shape.shard(gpus),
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
  const int32_t gpus = settings.tensor_parallel_size.value_or(1);
  TAKT_RETURN_IF_ERROR(check_ranks(simulation.config, gpus));
  if (const std::vector<int32_t> sizes = parallel_sizes(simulation.hardware, simulation.shape);
      std::ranges::count(sizes, gpus) == 0) {
    return invalid_argument(
        fmt::format("tensor-parallel-size must be one of {} for this model on {}",
                    fmt::join(sizes, ", "), simulation.hardware.name));
  }
  TAKT_ASSIGN_OR_RETURN(const plan::Replica replica, simulated_replica(simulation, settings, gpus));
  spdlog::warn("simulated: no model runs, answers are filler, and steps take what they would on {}",
               simulation.hardware.name);
  spdlog::info("the hardware profile is {}", simulation.hardware.evidence);
  const SchedulerConfig& pool = replica.engine.scheduler;
  spdlog::info("KV cache: {} tokens in blocks of {}", pool.num_blocks * pool.block_size,
               pool.block_size);

  LoadedModel loaded{.device = simulation.device(), .engine = plan::engine_of(replica)};
  loaded.fingerprint = fmt::format("{} layers of {}{}", simulation.config.layers,
                                   simulation.config.hidden_size, number_formats(simulation.shape));
  loaded.simulated_block_bytes = replica.kv_bytes_per_token * pool.block_size;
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
                                                        .filler = std::move(filler),
                                                        .jitter = replica.jitter});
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

}  // namespace takt
