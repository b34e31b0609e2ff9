#include "takt/metrics/metrics.h"

#include <array>
#include <cmath>
#include <mutex>
#include <utility>

#include "catalogue.h"
#include "process.h"

namespace takt {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using Labels = Catalogue::Labels;

constexpr std::array<std::string_view, 6> kOutcomeNames = {"succeeded", "invalid",   "rejected",
                                                           "timed_out", "cancelled", "failed"};

constexpr std::array kReloadNames = {"applied", "rejected", "unchanged"};
constexpr std::array kTransferNames = {"complete",  "refused", "failed",
                                       "cancelled", "no_room", "no_server"};

// Whether `cause` can be part of the time that `target` limits.
bool can_cause(Cause cause, Target target) {
  if (target == Target::kE2e || cause == Cause::kOthersPrefill || cause == Cause::kPreempted) {
    return true;
  }
  return (cause == Cause::kDecode) != (target == Target::kTtft);
}

}  // namespace

std::string_view outcome_name(Outcome outcome) {
  return kOutcomeNames.at(static_cast<size_t>(outcome));
}

std::vector<Duration> default_buckets() {
  std::vector<Duration> buckets;
  for (Duration unit = std::chrono::microseconds(1); unit <= std::chrono::seconds(1); unit *= 10) {
    for (const int units : {100, 125, 150, 175, 200, 250, 300, 350, 400, 500, 600, 700, 800}) {
      if (unit * units <= std::chrono::minutes(10)) buckets.push_back(unit * units);
    }
  }
  return buckets;
}

struct Metrics::Series {
  explicit Series(const MetricsConfig& config) : all(config) {
    for (size_t i = 0; i < kOutcomeNames.size(); ++i) {
      const Labels labels = {{"outcome", std::string(kOutcomeNames.at(i))}};
      ended.at(i) = all.counter("requests_total", "Requests that have ended.", labels);
      e2e.at(i) = all.seconds("e2e_request_latency_seconds",
                              "From arrival to the last token, or to the failure.", labels);
    }
    for (const char* result : kReloadNames) {
      reloads.push_back(all.counter("config_reloads_total", "Times the settings were read again.",
                                    {{"result", result}}));
    }
    reload_successful->Set(1);
    add_causes();
    add_transfers();
    if (!all.mimics_vllm()) return;
    vllm_stopped = finished("stop");
    vllm_cut = finished("length");
    vllm_step_tokens = all.tokens("iteration_tokens_total", "Tokens computed in a step.");
  }

  void add_causes() {
    for (const Cause cause : kCauses) {
      spent[cause] = all.counter("request_time_seconds_total", "Time of ended requests, by cause.",
                                 {{"cause", std::string(cause_name(cause))}});
    }
    for (const Target target : kAllTargets) {
      targets[target] = all.gauge("target_seconds", "The latency target in force; 0 if none.",
                                  {{"target", std::string(target_name(target))}});
      for (const Cause cause : kCauses) {
        if (!can_cause(cause, target)) continue;
        misses[{target, cause}] = miss(target_name(target), cause_name(cause));
      }
    }
    for (const Outcome outcome : {Outcome::kRejected, Outcome::kTimedOut, Outcome::kFailed}) {
      unserved[outcome] = miss("outcome", outcome_name(outcome));
    }
  }

  void add_transfers() {
    for (const char* result : kTransferNames) {
      const Labels labels = {{"result", result}};
      imports.push_back(
          all.counter("kv_imports_total", "Prompts meant for a prefill server.", labels));
      if (exports.size() == static_cast<size_t>(TransferResult::kNoRoom)) continue;
      exports.push_back(
          all.counter("kv_exports_total", "Prompts that other servers sent here.", labels));
    }
  }

  Counter* miss(std::string_view target, std::string_view cause) {
    return all.counter("slo_misses_total", "Targets missed, by the largest part of the time.",
                       {{"target", std::string(target)}, {"cause", std::string(cause)}});
  }

  Counter* judged(const char* result) {
    return all.counter("slo_requests_total", "Requests by whether they met the latency targets.",
                       {{"result", result}});
  }

  Counter* finished(const char* reason) {
    return all.counter("request_success_total", "Answers by why they finished.",
                       {{"finished_reason", reason}});
  }

  Gauge* fallback(const char* kernel) {
    return all.gauge("kernel_fallback", "1 if this GPU kernel gave way in the self-check.",
                     {{"kernel", kernel}});
  }

  Catalogue all;

  Histogram* ttft = all.seconds("time_to_first_token_seconds", "From arrival to the first token.");
  Histogram* queue =
      all.seconds("request_queue_time_seconds", "From entering the queue to the first step.");
  Histogram* prefill =
      all.seconds("request_prefill_time_seconds", "From the first step to the first token.");
  Histogram* transfer = all.seconds("request_transfer_time_seconds",
                                    "How long a request waited for a prefill server.");
  Histogram* gap = all.seconds("inter_token_latency_seconds", "Each gap between two tokens.");
  Histogram* tpot =
      all.seconds("request_time_per_output_token_seconds", "The mean gap of an answer.");
  Histogram* max_gap = all.seconds("request_max_token_gap_seconds", "The worst gap of an answer.");
  Histogram* cancel =
      all.seconds("cancel_to_stop_seconds", "From seeing a cancel to freeing its KV blocks.");
  Histogram* step_tokens = all.tokens("iteration_tokens", "Tokens computed in a step.");
  Histogram* step_time = all.seconds("step_seconds", "How long a step took.");
  Histogram* step_error =
      all.ratios("step_prediction_error_ratio",
                 "How far a step's predicted time was off, over its real time.");

  Counter* received = all.counter("requests_received_total", "Requests that have arrived.");
  Counter* met = judged("met");
  Counter* missed = judged("missed");
  Counter* prompt_tokens = all.counter("prompt_tokens_total", "Prompt tokens, cached or not.");
  Counter* generated = all.counter("generation_tokens_total", "Tokens generated for clients.");
  Counter* preemptions =
      all.counter("num_preemptions_total", "Sequences put back in the queue to free KV blocks.");
  Counter* queries =
      all.counter("prefix_cache_queries_total", "Prompt tokens looked up in the prefix cache.");
  Counter* hits =
      all.counter("prefix_cache_hits_total", "Prompt tokens found in the prefix cache.");
  Counter* drafted = all.counter("spec_decode_num_draft_tokens_total", "Tokens guessed ahead.");
  Counter* accepted =
      all.counter("spec_decode_num_accepted_tokens_total", "Guessed tokens that proved right.");
  Counter* imported =
      all.counter("kv_imported_tokens_total", "Tokens whose KV came from a prefill server.");
  Counter* exported =
      all.counter("kv_exported_tokens_total", "Tokens whose KV was sent to another server.");
  Counter* after_cancel =
      all.counter("tokens_after_cancel_total", "Tokens drawn for clients that had cancelled.");
  Counter* lost_spans = all.counter("spans_dropped_total", "Spans that the collector did not get.");
  Counter* lost_lines =
      all.counter("request_log_dropped_total", "Requests left out of the request log.");
  Counter* cpu = all.counter("process_cpu_seconds_total", "User and system CPU time.");

  Gauge* running = all.gauge("num_requests_running", "Sequences in the running batch.");
  Gauge* waiting = all.gauge("num_requests_waiting", "Sequences in the queue.");
  Gauge* kv_usage = all.gauge("kv_cache_usage_perc", "Share of KV blocks in use, from 0 to 1.");
  Gauge* transferring =
      all.gauge("num_requests_transferring", "Prompts on their way from or to this server.");
  Gauge* transfer_blocks = all.gauge("kv_transfer_blocks", "KV blocks that transfers hold.");
  Gauge* prefill_servers = all.gauge("prefill_servers_up", "Prefill servers that are in use.");
  Gauge* gemm_fallback = fallback("gemm");
  Gauge* attention_fallback = fallback("attention");
  Gauge* queue_delay = all.gauge("predicted_queue_delay_seconds",
                                 "How long a request arriving now is expected to queue.");
  Gauge* kv_tokens = all.gauge("kv_cache_tokens", "Tokens that the KV cache holds when full.");
  Gauge* impossible = all.gauge("targets_impossible", "1 if no schedule can meet the targets.");
  Gauge* simulated = all.gauge("simulated", "1 if the device is simulated, and so every latency.");
  Gauge* resident = all.gauge("process_resident_memory_bytes", "Resident memory.");
  Gauge* reload_successful =
      all.gauge("config_last_reload_successful", "0 if the latest edit was rejected.");
  Gauge* restart_pending =
      all.gauge("config_restart_pending", "1 if an edited setting waits for a restart.");

  std::vector<Counter*> reloads;
  std::vector<Counter*> imports;
  std::vector<Counter*> exports;
  std::map<Cause, Counter*> spent;
  std::map<Target, Gauge*> targets;
  std::map<std::pair<Target, Cause>, Counter*> misses;
  std::map<Outcome, Counter*> unserved;
  std::array<Counter*, kOutcomeNames.size()> ended{};
  std::array<Histogram*, kOutcomeNames.size()> e2e{};
  Counter* vllm_stopped = nullptr;
  Counter* vllm_cut = nullptr;
  Histogram* vllm_step_tokens = nullptr;

  std::mutex mutex;  // for `limits`, and to bring `cpu` up to date
  std::map<std::string, Gauge*> limits;
};

Metrics::Metrics(const MetricsConfig& config) : series_(std::make_unique<Series>(config)) {}

Metrics::~Metrics() = default;

void Metrics::describe_cache(int32_t blocks, int32_t block_size, bool prefix_caching) {
  series_->kv_tokens->Set(static_cast<double>(blocks) * block_size);
  if (!series_->all.mimics_vllm()) return;
  const Labels labels = {{"num_gpu_blocks", std::to_string(blocks)},
                         {"block_size", std::to_string(block_size)},
                         {"enable_prefix_caching", prefix_caching ? "True" : "False"}};
  series_->all.gauge("cache_config_info", "The shape of the KV cache.", labels)->Set(1);
}

void Metrics::describe_kernels(const KernelFallbacks& fallbacks) {
  series_->gemm_fallback->Set(fallbacks.gemm ? 1 : 0);
  series_->attention_fallback->Set(fallbacks.attention ? 1 : 0);
}

void Metrics::describe_device(bool simulated) { series_->simulated->Set(simulated ? 1 : 0); }

void Metrics::set_limit(std::string_view setting, double value) {
  const std::string key(setting);
  const std::scoped_lock lock(series_->mutex);
  Gauge*& gauge = series_->limits[key];
  if (gauge == nullptr) {
    gauge = series_->all.gauge("limit", "A limit in force; durations are in seconds.",
                               {{"setting", key}});
  }
  gauge->Set(value);
}

Limits Metrics::limits() const {
  const std::scoped_lock lock(series_->mutex);
  Limits limits;
  for (const auto& [setting, gauge] : series_->limits) limits[setting] = gauge->Value();
  return limits;
}

int64_t Metrics::kv_cache_tokens() const { return std::llround(series_->kv_tokens->Value()); }

void Metrics::config_reloaded(ReloadResult result) {
  series_->reload_successful->Set(result == ReloadResult::kRejected ? 0 : 1);
  series_->reloads.at(static_cast<size_t>(result))->Increment();
}

void Metrics::set_restart_pending(bool pending) { series_->restart_pending->Set(pending ? 1 : 0); }

void Metrics::request_received() { series_->received->Increment(); }

void Metrics::request_ended(Outcome outcome, Duration e2e) {
  series_->e2e.at(static_cast<size_t>(outcome))->Observe(to_seconds(e2e));
  series_->ended.at(static_cast<size_t>(outcome))->Increment();
}

void Metrics::request_judged(Outcome outcome, std::span<const Miss> misses) {
  if (outcome == Outcome::kInvalid || (outcome == Outcome::kCancelled && misses.empty())) return;
  const bool met = outcome == Outcome::kSucceeded && misses.empty();
  (met ? series_->met : series_->missed)->Increment();
  for (const Miss& miss : misses) series_->misses.at({miss.target, miss.cause})->Increment();
  if (!met && misses.empty()) series_->unserved.at(outcome)->Increment();
}

void Metrics::request_spent(const Parts& parts) {
  for (const auto& [cause, counter] : series_->spent) counter->Increment(to_seconds(parts[cause]));
}

void Metrics::cancel_took(Duration duration) { series_->cancel->Observe(to_seconds(duration)); }

void Metrics::answer_scheduled(Duration queued) { series_->queue->Observe(to_seconds(queued)); }

void Metrics::prefix_cache_queried(int32_t prompt_tokens, int32_t cached_tokens) {
  series_->queries->Increment(prompt_tokens);
  series_->hits->Increment(cached_tokens);
}

void Metrics::first_token(const Timing& timing, int32_t prompt_tokens) {
  series_->ttft->Observe(to_seconds(timing.ttft));
  series_->prefill->Observe(to_seconds(timing.prefill));
  series_->prompt_tokens->Increment(prompt_tokens);
}

void Metrics::next_token(Duration gap) { series_->gap->Observe(to_seconds(gap)); }

void Metrics::token_generated() { series_->generated->Increment(); }

void Metrics::answer_ended(const Timing& timing, FinishReason reason) {
  if (timing.tpot) series_->tpot->Observe(to_seconds(*timing.tpot));
  if (timing.max_gap) series_->max_gap->Observe(to_seconds(*timing.max_gap));
  if (reason == FinishReason::kNone || !series_->all.mimics_vllm()) return;
  (reason == FinishReason::kStop ? series_->vllm_stopped : series_->vllm_cut)->Increment();
}

void Metrics::preempted() { series_->preemptions->Increment(); }

void Metrics::token_after_cancel() { series_->after_cancel->Increment(); }

void Metrics::step(const StepRecord& step) {
  series_->step_tokens->Observe(step.tokens);
  if (series_->all.mimics_vllm()) series_->vllm_step_tokens->Observe(step.tokens);
  if (step.drafted_tokens > 0) {
    series_->drafted->Increment(step.drafted_tokens);
    series_->accepted->Increment(step.accepted_tokens);
  }
  const double took = to_seconds(step.finished_at - step.started_at);
  series_->step_time->Observe(took);
  if (took > 0 && step.predicted > Duration::zero()) {
    series_->step_error->Observe(std::abs(to_seconds(step.predicted) - took) / took);
  }
}

void Metrics::import_ended(TransferResult result) {
  series_->imports.at(static_cast<size_t>(result))->Increment();
}

void Metrics::export_ended(TransferResult result) {
  series_->exports.at(static_cast<size_t>(result))->Increment();
}

void Metrics::tokens_imported(int64_t tokens) {
  series_->imported->Increment(static_cast<double>(tokens));
}

void Metrics::tokens_exported(int64_t tokens) {
  series_->exported->Increment(static_cast<double>(tokens));
}

void Metrics::transfer_took(Duration duration) { series_->transfer->Observe(to_seconds(duration)); }

void Metrics::spans_dropped(int64_t spans) {
  series_->lost_spans->Increment(static_cast<double>(spans));
}

void Metrics::log_lines_dropped(int64_t lines) {
  series_->lost_lines->Increment(static_cast<double>(lines));
}

std::string Metrics::render(const Gauges& gauges) {
  series_->running->Set(gauges.running);
  series_->waiting->Set(gauges.waiting);
  series_->kv_usage->Set(gauges.kv_cache_usage);
  series_->transferring->Set(gauges.transferring);
  series_->transfer_blocks->Set(gauges.transfer_blocks);
  series_->prefill_servers->Set(gauges.prefill_servers_up);
  series_->queue_delay->Set(to_seconds(gauges.predicted_queue_delay));
  for (const auto& [target, gauge] : series_->targets) {
    gauge->Set(to_seconds(gauges.targets[target].value_or(Duration::zero())));
  }
  series_->impossible->Set(gauges.targets_impossible ? 1 : 0);
  series_->resident->Set(static_cast<double>(process_resident_bytes()));
  {
    const std::scoped_lock lock(series_->mutex);
    series_->cpu->Increment(process_cpu_seconds() - series_->cpu->Value());
  }
  return series_->all.render();
}

}  // namespace takt
