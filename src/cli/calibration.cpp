#include "calibration.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "loaded_model.h"
#include "takt/backend/cpu/host_limits.h"
#include "takt/backend/sim/memory.h"
#include "takt/grpc/server.h"
#include "takt/load/driver.h"
#include "takt/report/summary.h"
#include "takt/service/service.h"

namespace takt {
namespace {

// Seconds, by the number of tokens that a step drew.
using Delays = std::map<int32_t, std::vector<double>>;

// Runs each step twice. The first run shares the cores with the delivery of the tokens before, and
// the second has them to itself. Their difference is what serving costs, however the machine's
// speed drifts.
class TwiceOver final : public Backend {
 public:
  TwiceOver(Backend& device, Delays& delays) : device_(device), delays_(delays) {}

  int depth() const override { return 1; }

  void launch(const Step& step) override {
    const TimePoint before = result_.finished_at;
    run(step);
    const TimePoint between = result_.finished_at;
    run(step);
    const StepShape shape = shape_of(step);
    const int32_t decodes = shape.chunks == 0 ? shape.decodes : 0;
    if (std::exchange(last_decodes_, decodes) == decodes && decodes > 0) {
      delays_[decodes].push_back(to_seconds((between - before) - (result_.finished_at - between)));
    }
  }

  Status collect(StepResult& result) override {
    result = result_;
    return fault_;
  }

 private:
  void run(const Step& step) {
    if (!fault_.ok()) return;
    device_.launch(step);
    fault_ = device_.collect(result_);
  }

  Backend& device_;
  Delays& delays_;
  StepResult result_;
  Status fault_;
  int32_t last_decodes_ = 0;
};

// A few streams through the real server, on a loopback port, to the client of `takt bench`.
Result<Delays> time_serving(const LoadedModel& loaded, double decode_seconds) {
  constexpr int32_t kPrompt = 2;
  const Settings usual;
  const ProbeLimits& limits = loaded.machine.limits;
  const int32_t tokens = std::min(static_cast<int32_t>(std::clamp(0.4 / decode_seconds, 8.0, 64.0)),
                                  loaded.served.max_model_len - kPrompt);
  const EngineConfig engine{.scheduler = {.num_blocks = limits.num_blocks,
                                          .block_size = limits.block_size,
                                          .max_num_seqs = limits.max_sequences,
                                          .max_num_batched_tokens = limits.max_tokens},
                            .max_num_waiting_reqs = usual.max_num_waiting_reqs,
                            .max_num_waiting_tokens = usual.max_num_waiting_tokens};
  Delays delays;
  {
    TwiceOver backend(*loaded.model, delays);
    Service service({.metrics = {.model_name = loaded.served.name},
                     .dispatch = {.max_unread_bytes = usual.max_unread_bytes},
                     .max_request_bytes = usual.max_request_bytes});
    TAKT_ASSIGN_OR_RETURN(
        const auto server,
        GrpcServer::listen({.address = "127.0.0.1", .max_connections = usual.max_connections},
                           service));
    service.start(loaded.served, engine, backend);
    const std::string url = "grpc://127.0.0.1:" + std::to_string(server->port());
    TAKT_ASSIGN_OR_RETURN(const auto client, load::connect({.endpoint = {.url = url}}));
    load::Driver driver(*client, [](const load::RunProgress& /*progress*/) { return true; });
    for (const size_t streams : {1, 8, 24}) {
      const workload::Item item{.input_tokens = kPrompt, .output_tokens = std::max(tokens, 1)};
      driver.run({.items = std::vector(streams, item)}, {});
    }
  }
  return delays;
}

// Fits a line to the median delays, and adds it to each step that draws a token.
void add_serving(const Delays& delays, std::vector<TimedStep>& steps) {
  std::vector<std::pair<double, double>> points;
  for (const auto& [tokens, seconds] : delays) {
    if (seconds.size() < 5) continue;  // streams were still joining or leaving
    points.emplace_back(tokens, std::max(report::distribution_of(seconds).p50, 0.0));
  }
  if (points.empty()) return;
  const auto [first_tokens, first_delay] = points.front();
  double rise = 0;
  double run = 0;
  for (const auto& [tokens, delay] : points) {
    rise += delay - first_delay;
    run += tokens - first_tokens;
  }
  const double slope = run > 0 ? std::max(rise / run, 0.0) : 0;
  for (TimedStep& step : steps) {
    if (step.shape.samples > 0) step.seconds += first_delay + (slope * (step.shape.samples - 1));
  }
}

// What weights, buffers and the default cache came to shows how much memory there was.
Result<int64_t> device_memory(const Settings& settings, const LoadedModel& loaded,
                              const HardwareProfile& profile) {
  const ProbeLimits& limits = loaded.machine.limits;
  const MemoryPlan memory = plan_memory(profile, {.model = loaded.machine.shape,
                                                  .max_tokens = limits.max_tokens,
                                                  .max_sequences = limits.max_sequences});
  TAKT_ASSIGN_OR_RETURN(const int64_t spare, loaded.ops->default_cache_bytes());
  const int64_t cache = limits.num_blocks * loaded.ops->cache_bytes_per_block();
  const int64_t used =
      memory.weight_bytes + memory.buffer_bytes + cache + std::max<int64_t>(spare, 0);
  return static_cast<int64_t>(static_cast<double>(used) / settings.gpu_memory_utilization);
}

}  // namespace

Result<HardwareProfile> calibrate(const Settings& settings,
                                  const std::function<void(double)>& progress) {
  if (settings.device == Settings::Device::kSim) {
    return invalid_argument("--calibrate times a real device, and the device is sim");
  }
  if (settings.tensor_parallel_size > 1) {
    return invalid_argument("--calibrate times one device: leave out tensor-parallel-size");
  }
  const int64_t host_memory = cpu::available_memory().value_or(int64_t{1} << 40);
  TAKT_ASSIGN_OR_RETURN(const LoadedModel loaded, load_model(settings));
  const Machine& machine = loaded.machine;
  if (machine.is_emulated) return invalid_argument("--calibrate cannot time an emulated GPU");
  TAKT_ASSIGN_OR_RETURN(Calibration found,
                        time_many_steps(*loaded.model, machine.limits, progress));
  found.model = machine.shape;
  std::vector<TimedStep>& steps = found.steps;
  const bool is_gpu = loaded.device == Settings::Device::kCuda;
  HardwareProfile profile{.name = is_gpu ? "calibrated GPU" : "calibrated CPU",
                          .evidence = "measured on " + loaded.ops->description().substr(0, 300),
                          .is_gpu = is_gpu,
                          .memory_bytes = host_memory,
                          .kernels = scale_rates(machine.rates, machine.shape, steps)};
  profile.peak_bytes_per_second = profile.kernels.gemm_bf16.bytes_per_second;
  profile.peak_flops = profile.kernels.gemm_bf16.flops;
  if (is_gpu) {
    TAKT_ASSIGN_OR_RETURN(profile.memory_bytes, device_memory(settings, loaded, profile));
  } else {
    // A GPU computes while the host serves. On a CPU the two take turns.
    TAKT_ASSIGN_OR_RETURN(const Delays delays, time_serving(loaded, steps.front().seconds));
    add_serving(delays, steps);
  }
  profile.calibration = std::move(found);
  return profile;
}

}  // namespace takt
