#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <sstream>

#include "calibration.h"
#include "command.h"
#include "loaded_model.h"
#include "logging.h"
#include "options.h"
#include "simulation.h"
#include "takt/cost/measured_cost.h"
#include "takt/plan/planner.h"
#include "workload_options.h"

namespace takt {
namespace {

// What a file of ours starts with, by which a later run knows that it may replace it.
constexpr std::string_view kTunedHeader = "# Written by takt plan --tune";
constexpr std::string_view kProfileHeader = "{\n  \"format_version\": ";

struct PlanOptions {
  WorkloadOptions load;
  std::optional<int32_t> users;
  std::optional<int32_t> replicas;
  int32_t prefill_replicas = 0;
  int32_t gpus_per_node = 8;
  std::optional<double> gpu_price;
  bool find_gpus = false;
  bool no_compare = false;
  bool compare_capacity = false;
  bool tune = false;
  std::optional<std::string> tuned_path;
  bool calibrate = false;
  std::optional<std::string> profile_path;
};

// On standard error: one line that changes on a terminal, and otherwise a line every five seconds.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() {
    if (drawn_) std::cerr << "\r\033[K";
  }

  void show(const std::string& verb, const std::string& what, double share) {
    const std::scoped_lock lock(mutex_);
    const TimePoint now = Clock::now();
    if (now < next_at_) return;
    next_at_ = now + std::chrono::milliseconds(terminal_ ? 100 : 5000);
    const std::string line = verb + " " + what.substr(0, 56) + ": " +
                             std::to_string(static_cast<int>(100 * share)) + "%";
    std::cerr << (terminal_ ? "\r\033[K" + line : "takt: " + line + "\n");
    drawn_ = terminal_;
  }

 private:
  std::mutex mutex_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  bool drawn_ = false;
  TimePoint next_at_ = Clock::now() + std::chrono::milliseconds(terminal_ ? 200 : 1000);
};

// Before the work: a file that the user did not name is replaced only if we wrote it.
Result<std::string> output_path(const std::optional<std::string>& given, const std::string& usual,
                                std::string_view header, const std::string& option) {
  std::string path = given.value_or(usual);
  std::error_code error;
  const bool exists = std::filesystem::exists(path, error);
  if (exists && !given) {
    std::string start(header.size(), '\0');
    std::ifstream(path).read(start.data(), std::ssize(start));
    if (start != header) {
      return invalid_argument(path + " is some other file; choose a path with " + option);
    }
  }
  const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
  if (path.empty() || std::filesystem::is_directory(path, error) ||
      access(exists ? path.c_str() : folder.c_str(), W_OK) != 0) {
    return invalid_argument(option + ": cannot write " + quote(path));
  }
  return path;
}

Status write_file(const std::string& path, const std::string& content) {
  if (std::ofstream(path) << content << std::flush) {
    std::cerr << "takt: wrote " << path << '\n';
    return {};
  }
  return internal_error("cannot write " + quote(path) + ": " +
                        std::generic_category().message(errno));
}

// The tuned limits, and the other settings that the simulation rested on. It holds no key.
std::string tuned_config(LoadedSettings loaded, const Settings& tuned) {
  constexpr std::array<std::string_view, 6> kAlways = {
      "config-version",   "model", "tensor-parallel-size", "max-num-seqs", "max-num-batched-tokens",
      "scheduling-policy"};
  constexpr std::array<std::string_view, 6> kGroups = {"Model", "Cache",   "Ceilings",
                                                       "Batch", "Targets", "Admission"};
  std::vector<std::string> keys(kAlways.begin(), kAlways.end());
  const std::vector<SettingInfo> infos = describe_settings();
  for (size_t i = 0; i < infos.size(); ++i) {
    const std::string group = infos[i].group.substr(0, infos[i].group.find(','));
    if (loaded.sources[i] != "default" && std::ranges::count(kGroups, group) > 0) {
      keys.push_back(infos[i].key);
    }
  }
  loaded.settings = tuned;
  std::ranges::fill(loaded.sources, "");
  std::istringstream all(render_settings(loaded));
  std::string text = std::string(kTunedHeader) + ", from a simulation.\n";
  for (std::string line; std::getline(all, line);) {
    if (std::ranges::count(keys, line.substr(0, line.find(':'))) == 0) continue;
    if (line.ends_with("# ")) line.erase(line.find_last_not_of(' ', line.size() - 3) + 1);
    text += line + "\n";
  }
  return text;
}

void report_fit(const std::vector<TimedStep>& steps) {
  const MeasuredCost cost(steps);
  std::vector<double> errors;
  errors.reserve(steps.size());
  for (const TimedStep& step : steps) {
    errors.push_back(100 * std::abs((to_seconds(cost.predict(step.shape)) / step.seconds) - 1));
  }
  const report::Distribution error = report::distribution_of(errors);
  std::cerr << "takt: the cost model is off the " << steps.size() << " timed steps by "
            << report::format_number(error.p50) << "% at the median and "
            << report::format_number(error.max) << "% at most"
            << (error.max > 20 ? "; calibrate again when the machine is idle\n" : "\n");
}

Result<HardwareProfile> calibrate_with_progress(const Settings& settings) {
  StatusLine line;
  return calibrate(settings, [&](double share) { line.show("timing", "steps", share); });
}

Result<HardwareProfile> find_hardware(const PlanOptions& options, const Settings& settings) {
  if (!options.calibrate) return load_profile(settings.hardware);
  TAKT_ASSIGN_OR_RETURN(
      const std::string path,
      output_path(options.profile_path, "takt-hardware.json", kProfileHeader, "--profile-output"));
  TAKT_ASSIGN_OR_RETURN(HardwareProfile profile, calibrate_with_progress(settings));
  if (profile.calibration) report_fit(profile.calibration->steps);
  TAKT_RETURN_IF_ERROR(write_file(path, profile_json(profile)));
  return profile;
}

bool is_series(const workload::Spec& spec) {
  return spec.scenario == workload::Scenario::kRamp || spec.scenario == workload::Scenario::kAll;
}

Status check_options(const PlanOptions& options, const Settings& settings) {
  const WorkloadOptions& load = options.load;

  const bool searches =
      load.find_capacity || options.tune || options.compare_capacity || options.find_gpus;
  const std::array<std::pair<bool, const char*>, 11> faults = {{
      {options.prefill_replicas > 0 && options.replicas.value_or(INT32_MAX) > 256,
       "--prefill-replicas needs --replicas, of at most 256"},
      {options.prefill_replicas > 0 && !settings.enable_prefix_caching,
       "--prefill-replicas needs enable-prefix-caching, which transfers pass through"},
      {options.users && (load.has("--rate") || load.has("--concurrency") || load.has("--speedup") ||
                         load.has("--burstiness")),
       "--users is a closed loop, and goes with none of --rate, --concurrency, --speedup and "
       "--burstiness"},
      {options.replicas && options.find_gpus, "--replicas and --find-gpus do not go together"},
      {options.no_compare && options.compare_capacity,
       "--no-compare and --compare-capacity do not go together"},
      {options.tuned_path && !options.tune, "--tune-output needs --tune"},
      {options.profile_path && !options.calibrate, "--profile-output needs --calibrate"},
      {options.calibrate && settings.hardware != Settings().hardware,
       "--calibrate makes a profile, so it takes no --hardware; --profile-output names its file"},
      {!options.calibrate && settings.device == Settings::Device::kCpu &&
           settings.hardware == Settings().hardware,
       "there is no built-in profile of a CPU: add --calibrate, or --hardware FILE from one"},
      {searches && is_series(load.spec),
       "the scenarios ramp and all set their own loads, so nothing can be searched for on them"},
      {(load.find_capacity || options.tune || options.compare_capacity) &&
           !load.judgement.has_targets(),
       "a capacity needs a target: --ttft-target, --itl-target, --tpot-target or --e2e-target"},
  }};
  for (const auto& [is_wrong, message] : faults) {
    if (is_wrong) return invalid_argument(message);
  }
  return {};
}

bool is_given(const LoadedSettings& loaded, const std::string& key) {
  const std::vector<SettingInfo> infos = describe_settings();
  const auto index = std::ranges::find(infos, key, &SettingInfo::key) - infos.begin();
  return loaded.sources.at(index) != "default";
}

plan::Question make_question(const PlanOptions& options, const LoadedSettings& loaded,
                             const Simulation& simulation) {
  const Settings& settings = loaded.settings;
  workload::Spec spec = options.load.spec;
  if (options.users) spec.concurrency = options.users;
  spec.max_context = settings.max_model_len.value_or(simulation.config.max_positions);

  // A rate beside --find-capacity is no load, as in bench.
  const bool has_demand = options.users || (spec.rate && !options.load.find_capacity);
  return {
      .model = simulation.shape,
      .hardware = simulation.hardware,
      .settings = settings,
      .replica = [&simulation](const Settings& some,
                               int32_t gpus) { return simulated_replica(simulation, some, gpus); },
      .memory = [&simulation](const Settings& some,
                              int32_t gpus) { return simulated_memory(simulation, some, gpus); },
      .spec = spec,
      .judgement = options.load.judgement,
      .replicas = options.replicas.value_or(1),
      .prefill_replicas = options.prefill_replicas,
      .gpus_per_node = options.gpus_per_node,
      .gpu_price = options.gpu_price,
      .find_gpus = options.find_gpus || (has_demand && !options.replicas && !is_series(spec)),
      .find_capacity = options.load.find_capacity,
      .compare = !options.no_compare,
      .compare_capacity = options.compare_capacity,
      .tune = options.tune,
      .tune_policy = !is_given(loaded, "scheduling-policy"),
      .spread_users = options.users.has_value()};
}

Result<plan::Answer> answer_with_progress(plan::Question question) {
  StatusLine line;
  question.progress = [&](const std::string& what, double share) {
    line.show("simulating", what, share);
  };
  return plan::answer(question);
}

Status run_plan(PlanOptions& options, const SettingSources& sources) {
  TAKT_ASSIGN_OR_RETURN(const LoadedSettings loaded, sources.load());
  const Settings& settings = loaded.settings;
  start_logging(settings.log_level, settings.log_format);
  for (const std::string& warning : loaded.warnings) std::cerr << "takt: " << warning << '\n';
  report::Judgement& judgement = options.load.judgement;
  judgement.ttft = settings.ttft_target;
  judgement.max_gap = settings.itl_target;
  judgement.tpot = settings.tpot_target;
  judgement.e2e = settings.e2e_target;
  TAKT_RETURN_IF_ERROR(check_options(options, settings));
  TAKT_RETURN_IF_ERROR(prepare(options.load));
  std::string tuned_path;
  if (options.tune) {
    TAKT_ASSIGN_OR_RETURN(tuned_path, output_path(options.tuned_path, "takt-tuned.yaml",
                                                  kTunedHeader, "--tune-output"));
  }

  TAKT_ASSIGN_OR_RETURN(HardwareProfile hardware, find_hardware(options, settings));
  TAKT_ASSIGN_OR_RETURN(
      const Simulation simulation,
      find_simulation(settings, std::move(hardware), [&] { return fetch_model(settings, false); }));
  TAKT_ASSIGN_OR_RETURN(const plan::Answer answer,
                        answer_with_progress(make_question(options, loaded, simulation)));
  Status published = publish(answer.report, options.load);
  if (answer.tuned)
    TAKT_RETURN_IF_ERROR(write_file(tuned_path, tuned_config(loaded, *answer.tuned)));
  return published;
}

std::vector<Option> plan_options(PlanOptions& options) {
  std::vector<Option> own = {
      integer_option("--users", "A closed loop of so many users, and the GPUs that they need", 1,
                     1'000'000, options.users),
      switch_option("--find-gpus", "Find the GPUs for any load, as --users and --rate do",
                    options.find_gpus),
      integer_option("--replicas", "Simulate so many servers, and do not search", 1, 100'000,
                     options.replicas),
      integer_option("--prefill-replicas", "Beside them, so many that compute their long prompts",
                     0, 64, options.prefill_replicas),
      integer_option("--gpus-per-node", "Default: 8", 1, 1024, options.gpus_per_node),
      number_option("--gpu-price", "What a GPU costs for an hour", 0, 1e9, options.gpu_price),
      switch_option("--no-compare", "Do not compare the ways of batching, or try prefill servers",
                    options.no_compare),
      switch_option("--compare-capacity", "Find the capacity of each way of batching",
                    options.compare_capacity),
      switch_option("--tune", "Search the batch limits for the highest capacity, and save them",
                    options.tune),
      text_option("--tune-output", "FILE", "Where to. Default: takt-tuned.yaml",
                  options.tuned_path),
      switch_option("--calibrate", "Time the model on this machine, save that profile and use it",
                    options.calibrate),
      text_option("--profile-output", "FILE", "Where to. Default: takt-hardware.json",
                  options.profile_path)};
  for (Option& option : own) option.group = "Planning";
  std::vector<Option> all = workload_options(options.load);
  all.insert(all.end(), own.begin(), own.end());
  return all;
}

}  // namespace

Command plan_command() {
  const auto options = std::make_shared<PlanOptions>();
  return {.name = "plan",
          .summary = "Predict how a model serves a load, and how many GPUs it needs",
          .options = plan_options(*options),
          .takes_settings = true,
          .run = [options](const SettingSources& sources) { return run_plan(*options, sources); }};
}

}  // namespace takt
