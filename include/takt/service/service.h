#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <semaphore>
#include <string>
#include <vector>

#include "takt/core/backend.h"
#include "takt/engine/engine.h"
#include "takt/metrics/metrics.h"
#include "takt/service/access.h"
#include "takt/service/dispatcher.h"
#include "takt/service/generate.h"
#include "takt/service/served_model.h"
#include "takt/service/task_pool.h"
#include "takt/service/text_workers.h"

namespace takt {

class BlockSource;
class Exporter;
class Importer;
class TimerThread;
struct TransferConfig;

struct ServiceConfig {
  MetricsConfig metrics;
  DispatchConfig dispatch;
  int64_t max_request_bytes = 0;
};

// What a reload may change.
struct LiveConfig {
  EngineConfig engine;
  DispatchConfig dispatch;
  int32_t max_output_tokens = 0;
};

// Everything the server does that no transport should know how to do. Thread-safe, and no method
// waits for the engine. Destroy the transports first.
class Service : private EngineListener {
 public:
  // It only moves down this list. kLeaving is unready, but still takes requests.
  enum class State : uint8_t { kLoading, kReady, kLeaving, kDraining, kFailed };

  template <typename T>
  using Reply = std::function<void(Result<T>)>;

  explicit Service(const ServiceConfig& config);
  ~Service() override;

  // ---- Life cycle

  // The request log and the trace collector. Before the first request.
  Status open_outputs(const ObserveConfig& config) { return dispatcher_.open_outputs(config); }
  // Starts the engine. The back end and the model's tokenizer must outlive the service.
  // `role` is for a prefill or a decode server.
  void start(ServedModel model, const EngineConfig& config, Backend& backend,
             const TransferConfig* role = nullptr);
  // After start(). Loses no request.
  void reconfigure(const LiveConfig& config);
  // Fails the service and its requests if there has been work, and no step, for longer than this.
  void check_progress(Duration step_timeout);
  void turn_unready() { advance_to(State::kLeaving); }
  // Refuses new requests; accepted ones go on.
  void drain() { advance_to(State::kDraining); }
  // Ends the accepted ones too.
  void abort();

  State state() const { return state_; }
  // Why requests should go elsewhere.
  Status readiness() const;
  int64_t open_calls() const;
  EngineStats stats() const;
  Access& access() { return access_; }
  Metrics& metrics() { return metrics_; }

  // ---- Requests. Replies come on another thread, or at once for a refusal.

  CallId generate(GenerateInput input, std::shared_ptr<ResponseSink> sink);
  void cancel(CallId id);
  // For a request to generate that the transport could not take, and answers by itself.
  void count_refused(const Status& status, TimePoint arrived_at);
  void tokenize(Prompt prompt, bool add_special_tokens, const Reply<std::vector<TokenId>>& reply);
  void detokenize(std::vector<int64_t> ids, bool skip_special_tokens,
                  const Reply<std::string>& reply);
  Result<const ServedModel*> model() const;
  const std::string& model_name() const { return model_name_; }
  // For a request with several prompts, before `shared` is copied for each: that it is small, and
  // that the request does not fill the queue by itself.
  Status check_batch(const GenerateInput& shared, int64_t prompts) const;
  Status check_model(const std::optional<std::string>& name) const;

  // For a prefill server: what takes other servers' prompts, unless they should go elsewhere.
  Result<BlockSource*> block_source() const;

  // How long a refused client should wait before it tries again.
  Duration retry_after() const;

  int64_t max_request_bytes() const { return max_request_bytes_; }

  // For ids: unique, but not secret.
  std::string random_id();

  std::string render_metrics();
  // The recent requests and steps, as JSON. It is answered in any state.
  void describe_requests(const Reply<std::string>& reply);

 private:
  // Steps and batches of events by which the engine may run ahead of the delivery thread.
  static constexpr int kMaxUndelivered = 2048;

  void on_events(std::vector<Event> events) override;
  void on_step(const StepRecord& step) override;
  void on_fault(const Status& status) override;

  void advance_to(State later);
  Status check_accepting() const;
  // Runs `task` on the tokenizer threads, unless it is refused.
  Status admit(int64_t bytes, std::function<void()> task);
  void prepare(CallId id, const GenerateInput& input);
  uint64_t random_bits();

  // roles.cpp
  void take_role(const TransferConfig& role);
  // These two are for the delivery thread. A long prompt goes by way of a prefill server.
  void start_call(CallId id, ValidRequest valid);
  void cancel_transfer(CallId id);
  void stop_transfers();
  int32_t prefill_servers_in_use() const;

  const std::string model_name_;
  const int64_t max_request_bytes_;
  Metrics metrics_;
  Access access_;
  TenantPlaces places_;  // the delivery thread's, like the dispatcher
  Dispatcher dispatcher_;
  ServedModel model_;
  std::atomic<int32_t> max_waiting_ = 0;
  std::atomic<int32_t> max_output_tokens_ = 0;
  std::mutex targets_mutex_;
  Targets targets_;
  std::atomic<State> state_ = State::kLoading;
  std::atomic<bool> started_ = false;  // model_ and engine_ are set
  std::atomic<CallId> next_call_ = 1;
  std::atomic<uint64_t> random_state_;
  std::atomic<int64_t> arriving_ = 0;  // calls that the dispatcher has not seen yet
  std::counting_semaphore<kMaxUndelivered> delivery_room_{kMaxUndelivered};

  TaskPool delivery_{1, "takt-deliver"};
  std::unique_ptr<Engine> engine_;
  std::shared_ptr<TimerThread> transfer_timers_;  // this and importer_ on a decode server
  std::shared_ptr<Importer> importer_;
  std::shared_ptr<Exporter> exporter_;  // on a prefill server
  std::unique_ptr<TextWorkers> tokenizers_ = std::make_unique<TextWorkers>();
};

}  // namespace takt
