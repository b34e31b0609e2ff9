#include "takt/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <utility>

namespace takt {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;

constexpr std::array<std::string_view, 6> kOutcomeNames = {"succeeded", "invalid",   "rejected",
                                                           "timed_out", "cancelled", "failed"};

// Makes series that share the prefix and the model's label.
class Catalogue {
 public:
  explicit Catalogue(const MetricsConfig& config)
      : prefix_(config.prefix), model_{{"model_name", config.model_name}} {
    for (const Duration bound : config.buckets) seconds_.push_back(to_seconds(bound));
  }

  // Dashboards and gateways written for vLLM also read a few series that only it has.
  bool mimics_vllm() const { return prefix_ == "vllm:"; }

  Counter* counter(const char* name, const char* help, const Labels& labels = {}) {
    return &family(prometheus::BuildCounter(), name, help).Add(labels);
  }

  Gauge* gauge(const char* name, const char* help, const Labels& labels = {}) {
    return &family(prometheus::BuildGauge(), name, help).Add(labels);
  }

  Histogram* seconds(const char* name, const char* help, const Labels& labels = {}) {
    return &family(prometheus::BuildHistogram(), name, help).Add(labels, seconds_);
  }

  Histogram* tokens(const char* name, const char* help) {
    Histogram::BucketBoundaries bounds;
    for (int bound = 1; bound <= 65536; bound *= 2) bounds.push_back(bound);
    return &family(prometheus::BuildHistogram(), name, help).Add({}, bounds);
  }

  std::string render() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

 private:
  template <typename T>
  prometheus::Family<T>& family(prometheus::detail::Builder<T> builder, const char* name,
                                const char* help) {
    return builder.Name(prefix_ + name).Help(help).Labels(model_).Register(registry_);
  }

  std::string prefix_;
  Labels model_;
  Histogram::BucketBoundaries seconds_;
  prometheus::Registry registry_;
};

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
    if (!all.mimics_vllm()) return;
    vllm_stopped = finished("stop");
    vllm_cut = finished("length");
    vllm_step_tokens = all.tokens("iteration_tokens_total", "Tokens computed in a step.");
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
  Histogram* gap = all.seconds("inter_token_latency_seconds", "Each gap between two tokens.");
  Histogram* tpot =
      all.seconds("request_time_per_output_token_seconds", "The mean gap of an answer.");
  Histogram* max_gap = all.seconds("request_max_token_gap_seconds", "The worst gap of an answer.");
  Histogram* cancel =
      all.seconds("cancel_to_stop_seconds", "From seeing a cancel to freeing its KV blocks.");
  Histogram* step_tokens = all.tokens("iteration_tokens", "Tokens computed in a step.");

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

  Gauge* running = all.gauge("num_requests_running", "Sequences in the running batch.");
  Gauge* waiting = all.gauge("num_requests_waiting", "Sequences in the queue.");
  Gauge* kv_usage = all.gauge("kv_cache_usage_perc", "Share of KV blocks in use, from 0 to 1.");
  Gauge* gemm_fallback = fallback("gemm");
  Gauge* attention_fallback = fallback("attention");
  Gauge* queue_delay = all.gauge("predicted_queue_delay_seconds",
                                 "How long a request arriving now is expected to queue.");

  std::array<Counter*, kOutcomeNames.size()> ended{};
  std::array<Histogram*, kOutcomeNames.size()> e2e{};
  Counter* vllm_stopped = nullptr;
  Counter* vllm_cut = nullptr;
  Histogram* vllm_step_tokens = nullptr;
};

Metrics::Metrics(const MetricsConfig& config) : series_(std::make_unique<Series>(config)) {}

Metrics::~Metrics() = default;

void Metrics::describe_cache(int32_t blocks, int32_t block_size, bool prefix_caching) {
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

void Metrics::request_received() { series_->received->Increment(); }

void Metrics::request_ended(Outcome outcome, Duration e2e) {
  series_->e2e.at(static_cast<size_t>(outcome))->Observe(to_seconds(e2e));
  series_->ended.at(static_cast<size_t>(outcome))->Increment();
}

void Metrics::request_judged(bool met_targets) {
  (met_targets ? series_->met : series_->missed)->Increment();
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

void Metrics::step(int32_t tokens) {
  series_->step_tokens->Observe(tokens);
  if (series_->all.mimics_vllm()) series_->vllm_step_tokens->Observe(tokens);
}

std::string Metrics::render(const Gauges& gauges) {
  series_->running->Set(gauges.running);
  series_->waiting->Set(gauges.waiting);
  series_->kv_usage->Set(gauges.kv_cache_usage);
  series_->queue_delay->Set(to_seconds(gauges.predicted_queue_delay));
  return series_->all.render();
}

}  // namespace takt
