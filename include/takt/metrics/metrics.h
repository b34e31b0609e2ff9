#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/time.h"
#include "takt/metrics/timeline.h"

namespace takt {

enum class Outcome : uint8_t { kSucceeded, kInvalid, kRejected, kTimedOut, kCancelled, kFailed };

std::string_view outcome_name(Outcome outcome);

// From 0.1 ms to 10 minutes in round numbers, each at most 1.25 times the one before.
std::vector<Duration> default_buckets();

struct MetricsConfig {
  std::string prefix = "takt_";
  std::string model_name;
  std::vector<Duration> buckets = default_buckets();
};

struct Gauges {
  int32_t running = 0;
  int32_t waiting = 0;
  double kv_cache_usage = 0;
  Duration predicted_queue_delay{};
};

// The GPU kernels that gave way in the self-check.
struct KernelFallbacks {
  bool gemm = false;
  bool attention = false;
};

// The Prometheus series. All exist at zero from construction. Thread-safe.
class Metrics {
 public:
  explicit Metrics(const MetricsConfig& config);
  ~Metrics();

  void describe_cache(int32_t blocks, int32_t block_size, bool prefix_caching);
  void describe_kernels(const KernelFallbacks& fallbacks);

  // Once for each request.
  void request_received();
  void request_ended(Outcome outcome, Duration e2e);
  void request_judged(bool met_targets);
  void cancel_took(Duration duration);

  // Once for each of a request's answers.
  void answer_scheduled(Duration queued);
  void prefix_cache_queried(int32_t prompt_tokens, int32_t cached_tokens);
  void first_token(const Timing& timing, int32_t prompt_tokens);
  void next_token(Duration gap);
  void token_generated();
  // Also for an answer cut short (kNone), so that giving up on a slow one does not hide it.
  void answer_ended(const Timing& timing, FinishReason reason);
  void preempted();

  void step(int32_t tokens);

  // The text exposition format.
  std::string render(const Gauges& gauges);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace takt
