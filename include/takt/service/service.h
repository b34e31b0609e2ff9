#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <semaphore>
#include <string>
#include <vector>

#include "takt/core/backend.h"
#include "takt/engine/engine.h"
#include "takt/metrics/metrics.h"
#include "takt/service/dispatcher.h"
#include "takt/service/generate.h"
#include "takt/service/served_model.h"
#include "takt/service/task_pool.h"
#include "takt/service/text_workers.h"

namespace takt {

struct ServiceConfig {
  MetricsConfig metrics;
  DispatchConfig dispatch;
  int64_t max_request_bytes = 0;
};

// Everything the server does that no transport should know how to do. Thread-safe, and no method
// waits for the engine. Destroy the transports first.
class Service : private EngineListener {
 public:
  enum class State : uint8_t { kLoading, kReady, kDraining, kFailed };

  template <typename T>
  using Reply = std::function<void(Result<T>)>;

  explicit Service(const ServiceConfig& config);
  ~Service() override;

  // ---- Life cycle

  // Starts the engine. The back end and the model's tokenizer must outlive the service.
  void start(ServedModel model, const EngineConfig& config, Backend& backend);
  // Refuses new requests; accepted ones go on.
  void drain();
  // Ends the accepted ones too.
  void abort();

  State state() const { return state_; }
  // Why a request would be refused now.
  Status readiness() const;
  int64_t open_calls() const;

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

  // How long a refused client should wait before it tries again.
  Duration retry_after() const;

  int64_t max_request_bytes() const { return max_request_bytes_; }

  // For ids: unique, but not secret.
  std::string random_id();

  std::string render_metrics();

 private:
  // Steps that the engine may run ahead of the delivery thread.
  static constexpr int kMaxUndeliveredSteps = 1024;

  void on_events(std::vector<Event> events) override;
  void on_step(const StepRecord& step) override;
  void on_fault(const Status& status) override;

  // Runs `task` on the tokenizer threads, unless it is refused.
  Status admit(int64_t bytes, std::function<void()> task);
  void prepare(CallId id, const GenerateInput& input);
  EngineStats stats() const;
  uint64_t random_bits();

  const std::string model_name_;
  const int64_t max_request_bytes_;
  Metrics metrics_;
  Dispatcher dispatcher_;
  ServedModel model_;
  int64_t max_waiting_ = 0;
  std::atomic<State> state_ = State::kLoading;
  std::atomic<bool> started_ = false;  // model_, max_waiting_ and engine_ are set
  std::atomic<CallId> next_call_ = 1;
  std::atomic<uint64_t> random_state_;
  std::atomic<int64_t> arriving_ = 0;  // calls that the dispatcher has not seen yet
  std::counting_semaphore<kMaxUndeliveredSteps> delivery_room_{kMaxUndeliveredSteps};

  TaskPool delivery_{1, "takt-deliver"};
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<TextWorkers> tokenizers_ = std::make_unique<TextWorkers>();
};

}  // namespace takt
