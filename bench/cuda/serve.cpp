#include <algorithm>
#include <latch>

#include "bench/cuda/bench.h"
#include "kernels/cuda/rows.h"
#include "takt/engine/engine.h"
#include "takt/model/model.h"

namespace takt::cuda {
namespace {

constexpr int32_t kMaxStepTokens = 8192;

struct Load {
  int32_t streams;
  int32_t prompt;
  int32_t tokens;
};

// Notes when each stream's tokens were drawn.
class Listener : public EngineListener {
 public:
  explicit Listener(int32_t streams) : times(streams), released(streams) {}

  void on_events(std::vector<Event> events) override {
    for (const Event& event : events) {
      if (std::holds_alternative<Generated>(event.what)) times[event.request].push_back(event.at);
      if (const auto* aborted = std::get_if<Aborted>(&event.what)) failure = aborted->status;
      if (std::holds_alternative<Released>(event.what)) released.count_down();
    }
  }
  void on_step(const StepRecord& /*step*/) override {}
  void on_fault(const Status& fault) override { failure = fault; }

  std::vector<std::vector<TimePoint>> times;
  std::latch released;
  Status failure;
};

struct Timing {
  double first_token = 0;
  std::optional<double> median_gap;
};

Result<Timing> run(Model& model, const EngineConfig& config, int32_t vocabulary, const Load& load) {
  std::vector<Request> requests(load.streams);
  const TimePoint start = Clock::now();
  for (int32_t id = 0; id < load.streams; ++id) {
    requests[id] = {
        .id = static_cast<RequestId>(id), .max_tokens = load.tokens, .queued_at = start};
    requests[id].sampling.temperature = 0;
    for (int32_t i = 0; i < load.prompt; ++i) {
      requests[id].prompt.push_back(static_cast<TokenId>(mix_bits((id << 16) + i) % vocabulary));
    }
  }
  Listener listener(load.streams);
  {
    Engine engine(config, model, listener);
    TAKT_RETURN_IF_ERROR(engine.submit(std::move(requests)));
    listener.released.wait();
  }
  TAKT_RETURN_IF_ERROR(listener.failure);
  std::vector<double> gaps;
  for (const std::vector<TimePoint>& times : listener.times) {
    if (std::ssize(times) != load.tokens) return internal_error("a stream lost tokens");
    for (size_t i = 1; i < times.size(); ++i) gaps.push_back(to_seconds(times[i] - times[i - 1]));
  }
  std::ranges::sort(gaps);
  Timing timing{.first_token = to_seconds(listener.times[0][0] - start)};
  if (!gaps.empty()) timing.median_gap = gaps[gaps.size() / 2];
  return timing;
}

}  // namespace

Status serve_model(const Workload& workload, const CudaOptions& options) {
  const int32_t decode_length = workload.decode_context + workload.decode_tokens;
  OpsConfig sizes = ops_config(workload.model);
  sizes.block_size = workload.shapes.block_size;
  sizes.max_sequences = workload.streams.back();
  sizes.max_positions = std::max(workload.prompts.back() + 1, decode_length);
  const int32_t blocks = (sizes.max_sequences * divide_up(decode_length, sizes.block_size)) +
                         divide_up(sizes.max_positions, sizes.block_size);
  sizes.max_tokens = std::min(kMaxStepTokens, blocks * sizes.block_size);

  TAKT_ASSIGN_OR_RETURN(const auto ops, make_cuda_ops(sizes, options));
  TAKT_ASSIGN_OR_RETURN(const auto model,
                        Model::load(workload.model, *dummy_checkpoint(), *ops, {}));
  TAKT_RETURN_IF_ERROR(ops->allocate_cache(blocks));
  TAKT_RETURN_IF_ERROR(model->record_pass());
  const EngineConfig config{.scheduler = {.num_blocks = blocks,
                                          .block_size = sizes.block_size,
                                          .max_num_seqs = sizes.max_sequences,
                                          .max_num_batched_tokens = sizes.max_tokens,
                                          .enable_prefix_caching = false},
                            .max_num_waiting_reqs = sizes.max_sequences,
                            .max_num_waiting_tokens = int64_t{blocks} * sizes.block_size};

  std::vector<Load> loads;
  loads.reserve(workload.streams.size() + workload.prompts.size());
  for (const int32_t streams : workload.streams) {
    loads.push_back({streams, workload.decode_context, workload.decode_tokens});
  }
  for (const int32_t prompt : workload.prompts) loads.push_back({1, prompt, 1});
  for (const Load& load : loads) {
    // The first use of a kernel loads it.
    const Load warm_up{load.streams, load.prompt, 1};
    TAKT_RETURN_IF_ERROR(run(*model, config, sizes.vocabulary_size, warm_up).status());
    TAKT_ASSIGN_OR_RETURN(const Timing timing, run(*model, config, sizes.vocabulary_size, load));
    const auto timed = [&](std::optional<double> seconds) {
      return workload.device.is_emulated() ? std::nullopt : seconds;
    };
    Row()
        .number("streams", load.streams)
        .number("prompt_tokens", load.prompt)
        .number("output_tokens", load.tokens)
        .number("first_token_seconds", timed(timing.first_token))
        .number("median_gap_seconds", timed(timing.median_gap))
        .print();
  }
  return {};
}

}  // namespace takt::cuda
