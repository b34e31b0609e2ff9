#include "takt/service/service.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>
#include <latch>
#include <random>
#include <utility>

namespace takt {
namespace {

Result<std::string> decode_ids(std::span<const int64_t> ids, bool skip_special_tokens,
                               const ServedModel& model, int64_t max_bytes) {
  TAKT_ASSIGN_OR_RETURN(const auto tokens, validate_tokens("tokens", ids, model));
  int64_t bytes = 0;
  for (const TokenId token : tokens) bytes += std::ssize(model.tokenizer->token_bytes(token));
  if (bytes <= max_bytes) return model.tokenizer->decode(tokens, skip_special_tokens);
  return invalid_argument(
      fmt::format("tokens spell {} bytes; the limit is {} (max-request-bytes)", bytes, max_bytes));
}

uint64_t entropy() {
  std::random_device device;
  return (uint64_t{device()} << 32) | device();
}

}  // namespace

Service::Service(const ServiceConfig& config)
    : model_name_(config.metrics.model_name),
      max_request_bytes_(config.max_request_bytes),
      metrics_(config.metrics),
      dispatcher_(config.dispatch, metrics_),
      targets_(config.dispatch.targets),
      random_state_(entropy()) {}

Service::~Service() {
  // Once every call has its outcome the dispatcher leaves the engine alone, so the engine can go.
  // The delivery thread goes last and takes the engine's final events.
  tokenizers_.reset();
  stop_transfers();
  abort();
  importer_.reset();
  engine_.reset();
}

void Service::start(ServedModel model, const EngineConfig& config, Backend& backend,
                    const TransferConfig* role) {
  TAKT_CHECK(state_ == State::kLoading);
  const SchedulerConfig& scheduler = config.scheduler;
  metrics_.describe_cache(scheduler.num_blocks, scheduler.block_size,
                          scheduler.enable_prefix_caching);
  metrics_.describe_kernels(model.fallbacks);
  model_ = std::move(model);
  max_output_tokens_ = model_.max_output_tokens;
  max_waiting_ = config.max_num_waiting_reqs;
  engine_ = std::make_unique<Engine>(config, backend, static_cast<EngineListener&>(*this));
  if (role != nullptr) take_role(*role);
  started_ = true;
  state_ = State::kReady;
}

void Service::reconfigure(const LiveConfig& config) {
  TAKT_CHECK(started_);
  engine_->reconfigure(config.engine);
  max_waiting_ = config.engine.max_num_waiting_reqs;
  max_output_tokens_ = config.max_output_tokens;
  delivery_.post([this, dispatch = config.dispatch] { dispatcher_.reconfigure(dispatch); });
  const std::scoped_lock lock(targets_mutex_);
  targets_ = config.dispatch.targets;
}

void Service::check_progress(Duration step_timeout) {
  const Duration stalled_for = stats().stalled_for;
  if (stalled_for <= step_timeout || state_ == State::kFailed) return;
  const Status stuck = internal_error(
      fmt::format("the engine is stuck: no step has finished for {:.2f} s (step-timeout)",
                  to_seconds(stalled_for)));
  on_fault(stuck);
  delivery_.post([this, stuck] { dispatcher_.end_all(stuck); });
}

void Service::abort() {
  drain();
  const auto done = std::make_shared<std::latch>(1);
  delivery_.post([this, done] {
    dispatcher_.end_all(unavailable("the server is shutting down"));
    done->count_down();
  });
  done->wait();
}

Status Service::readiness() const {
  switch (state()) {
    case State::kLoading:
      return unavailable("the model is still loading");
    case State::kLeaving:
    case State::kDraining:
      return unavailable("the server is shutting down");
    case State::kFailed:
      return unavailable("the engine has failed");
    case State::kReady:
      break;
  }
  return {};
}

int64_t Service::open_calls() const {
  // In this order, a call passing from one count to the other is never missed.
  const int64_t arriving = arriving_;
  return arriving + dispatcher_.open_calls();
}

CallId Service::generate(GenerateInput input, std::shared_ptr<ResponseSink> sink) {
  metrics_.request_received();
  ++arriving_;
  const CallId id = next_call_++;
  auto call = std::make_shared<Call>(
      Call{.id = id,
           .request_id = input.request_id.value_or("").substr(0, kMaxRequestIdBytes),
           .arrived_at = input.arrived_at,
           .deadline = input.deadline,
           .sink = std::move(sink),
           .tenant = input.caller.name,
           .traceparent = input.traceparent});
  if (call->request_id.empty()) call->request_id = random_id();
  const std::weak_ptr<Call> wanted = call;
  delivery_.post([this, id, call = std::move(call), caller = input.caller]() mutable {
    const Status placed = places_.take(caller, call->sink);
    dispatcher_.open(std::move(call));
    if (!placed.ok()) dispatcher_.refuse(id, placed);
    --arriving_;
  });

  const int64_t bytes = held_bytes(input.prompt);
  Status status = check_sizes(input, model_name_);
  if (status.ok()) {
    status = admit(bytes, [this, id, wanted, input = std::move(input)] {
      if (!wanted.expired()) prepare(id, input);
    });
  }
  if (!status.ok()) delivery_.post([this, id, status] { dispatcher_.refuse(id, status); });
  return id;
}

void Service::cancel(CallId id) {
  delivery_.post([this, id, at = Clock::now()] {
    if (dispatcher_.is_held(id)) cancel_transfer(id);
    dispatcher_.cancel(id, at);
  });
}

void Service::count_refused(const Status& status, TimePoint arrived_at) {
  const bool overload = status.code() == StatusCode::kResourceExhausted;
  const Outcome outcome = overload ? Outcome::kRejected : Outcome::kInvalid;
  metrics_.request_received();
  metrics_.request_judged(outcome);
  metrics_.request_ended(outcome, Clock::now() - arrived_at);
}

void Service::tokenize(Prompt prompt, bool add_special_tokens,
                       const Reply<std::vector<TokenId>>& reply) {
  const int64_t bytes = held_bytes(prompt);
  const Status status = admit(bytes, [this, prompt = std::move(prompt), add_special_tokens, reply] {
    reply(encode_prompt(prompt, add_special_tokens, model_));
  });
  if (!status.ok()) reply(status);
}

void Service::detokenize(std::vector<int64_t> ids, bool skip_special_tokens,
                         const Reply<std::string>& reply) {
  const auto bytes = static_cast<int64_t>(ids.size() * sizeof(int64_t));
  const Status status = admit(bytes, [this, ids = std::move(ids), skip_special_tokens, reply] {
    reply(decode_ids(ids, skip_special_tokens, model_, max_request_bytes_));
  });
  if (!status.ok()) reply(status);
}

Result<const ServedModel*> Service::model() const {
  if (!started_) return unavailable("the model is still loading");
  return &model_;
}

Status Service::check_batch(const GenerateInput& shared, int64_t prompts) const {
  if (prompts == 1) return {};
  TAKT_RETURN_IF_ERROR(check_sizes(shared, model_name_));
  if (const auto places = shared.caller.max_concurrent_requests; places && prompts > *places) {
    return invalid_argument(
        fmt::format("prompt holds {} prompts; this key may have {} open (max-concurrent-requests)",
                    prompts, *places));
  }
  const int64_t answers = prompts * std::clamp<int64_t>(shared.n.value_or(1), 1, kMaxAnswers);
  const int32_t max_waiting = max_waiting_;
  if (!started_ || answers <= max_waiting) return {};
  return invalid_argument(
      fmt::format("prompt and n ask for {} answers; the queue holds {} (max-num-waiting-reqs)",
                  answers, max_waiting));
}

Status Service::check_model(const std::optional<std::string>& name) const {
  return check_model_name(name, model_name_);
}

Duration Service::retry_after() const {
  using std::chrono::milliseconds;
  if (state_ != State::kReady) return milliseconds(1000);
  return std::clamp<Duration>(stats().predicted_queue_delay, milliseconds(100),
                              milliseconds(30'000));
}

std::string Service::random_id() { return fmt::format("{:016x}", random_bits()); }

std::string Service::render_metrics() {
  const EngineStats now = stats();
  Gauges gauges{.running = now.running,
                .waiting = now.waiting,
                .kv_cache_usage = now.kv_cache_usage,
                .predicted_queue_delay = now.predicted_queue_delay,
                .targets_impossible = now.targets.impossible,
                .transferring = now.transfers,
                .transfer_blocks = now.transfer_blocks,
                .prefill_servers_up = prefill_servers_in_use()};
  {
    const std::scoped_lock lock(targets_mutex_);
    gauges.targets = targets_;
  }
  if (now.targets.ttft) gauges.targets.ttft = now.targets.ttft;
  if (now.targets.itl) gauges.targets.max_gap = now.targets.itl;
  return metrics_.render(gauges);
}

void Service::describe_requests(const Reply<std::string>& reply) {
  // The JSON is about this large and takes tens of milliseconds, so it goes with the large prompts.
  constexpr int64_t kBytes = int64_t{8} << 20;
  const Status status = tokenizers_->post(kBytes, [this, reply] {
    const auto taken = std::make_shared<std::promise<Snapshot>>();
    std::future<Snapshot> snapshot = taken->get_future();
    delivery_.post([this, taken] { taken->set_value(dispatcher_.snapshot()); });
    reply(to_json(snapshot.get()));
  });
  if (!status.ok()) reply(status);
}

void Service::on_events(std::vector<Event> events) {
  delivery_room_.acquire();
  delivery_.post([this, events = std::move(events)] {
    for (const Event& event : events) dispatcher_.deliver(event);
    delivery_room_.release();
  });
}

void Service::on_step(const StepRecord& step) {
  delivery_room_.acquire();
  delivery_.post([this, step] {
    dispatcher_.on_step(step);
    delivery_room_.release();
  });
}

void Service::on_fault(const Status& status) {
  spdlog::error("the engine has failed: {}", status.message());
  state_ = State::kFailed;
}

void Service::advance_to(State later) {
  State state = state_;
  while (state < later && !state_.compare_exchange_weak(state, later)) {
  }
}

Status Service::admit(int64_t bytes, std::function<void()> task) {
  if (const State now = state(); now != State::kReady && now != State::kLeaving) {
    TAKT_RETURN_IF_ERROR(readiness());
  }
  return tokenizers_->post(bytes, std::move(task));
}

void Service::prepare(CallId id, const GenerateInput& input) {
  ServedModel model = model_;
  model.max_output_tokens = max_output_tokens_;
  delivery_.post([this, id, valid = validate(input, model, random_bits())]() mutable {
    if (valid.ok()) {
      start_call(id, *std::move(valid));
    } else {
      dispatcher_.refuse(id, valid.status());
    }
  });
}

EngineStats Service::stats() const { return started_ ? engine_->stats() : EngineStats{}; }

uint64_t Service::random_bits() { return mix_bits(random_state_.fetch_add(kGoldenGamma)); }

}  // namespace takt
