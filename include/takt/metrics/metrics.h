#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/time.h"
#include "takt/metrics/timeline.h"

namespace takt {

enum class Outcome : uint8_t { kSucceeded, kInvalid, kRejected, kTimedOut, kCancelled, kFailed };

inline constexpr std::array kOutcomes = {Outcome::kSucceeded, Outcome::kInvalid,
                                         Outcome::kRejected,  Outcome::kTimedOut,
                                         Outcome::kCancelled, Outcome::kFailed};

std::string_view outcome_name(Outcome outcome);

enum class ReloadResult : uint8_t { kApplied, kRejected, kUnchanged };

// How an import or an export of a prompt's KV blocks ended.
enum class TransferResult : uint8_t {
  kComplete,
  kRefused,  // the prefill server had no room for it
  kFailed,
  kCancelled,
  kNoRoom,    // an import: this server had no room for it
  kNoServer,  // an import: no prefill server was in use
};

// The limits in force by setting, with durations in seconds.
using Limits = std::map<std::string, double, std::less<>>;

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
  Targets targets;  // those in force, derived ones included
  bool targets_impossible = false;
  int32_t transferring = 0;  // requests that wait for a prefill server, and exports under way
  int32_t transfer_blocks = 0;
  int32_t prefill_servers_up = 0;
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
  void describe_device(bool simulated);

  // `setting` is a key of the settings, such as "max-num-seqs". Its series starts at the first
  // call.
  void set_limit(std::string_view setting, double value);
  Limits limits() const;
  int64_t kv_cache_tokens() const;
  void config_reloaded(ReloadResult result);
  void set_restart_pending(bool pending);

  // Once for each request.
  void request_received();
  void request_ended(Outcome outcome, Duration e2e);
  // Counts attainment. `misses` are the targets that it had passed when it ended.
  void request_judged(Outcome outcome, std::span<const Miss> misses = {});
  void request_spent(const Parts& parts);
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
  void token_after_cancel();

  void step(const StepRecord& step);

  void import_ended(TransferResult result);
  void export_ended(TransferResult result);
  void tokens_imported(int64_t tokens);
  void tokens_exported(int64_t tokens);
  // Once for each request that waited for a prefill server, however that ended.
  void transfer_took(Duration duration);

  void spans_dropped(int64_t spans);
  void log_lines_dropped(int64_t lines);

  // The text exposition format.
  std::string render(const Gauges& gauges);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace takt
