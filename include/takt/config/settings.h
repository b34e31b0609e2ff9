#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "takt/core/time.h"

namespace takt {

// Everything an operator can set, with its default. src/config/table.cpp gives each field its key,
// its help and its range; a value from load_settings() is within that range.
struct Settings {
  enum class LoadFormat : uint8_t { kAuto, kDummy };
  enum class Quantization : uint8_t { kNone, kInt8, kFp8 };
  enum class KvCacheDtype : uint8_t { kAuto, kFp8 };
  enum class Device : uint8_t { kAuto, kCpu, kCuda, kSim };
  enum class Gemm : uint8_t { kAuto, kTakt, kCublas };
  enum class SchedulingPolicy : uint8_t { kTargets, kFcfs, kStatic };
  enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
  enum class LogFormat : uint8_t { kText, kJson };

  static constexpr int64_t kMiB = int64_t{1} << 20;

  // Model
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  std::optional<std::string> served_model_name;  // unset: `model`
  std::string revision = "main";
  std::optional<int32_t> max_model_len;  // unset: the model's, shrunk to the KV pool
  LoadFormat load_format = LoadFormat::kAuto;
  Quantization quantization = Quantization::kNone;
  std::optional<std::string> chat_template;  // a path; unset: the model's own

  // Device
  Device device = Device::kAuto;
  std::optional<int32_t> threads;  // unset: the cores that this process may use
  Gemm gemm = Gemm::kAuto;
  std::optional<std::string> gemm_table;  // a path; unset: tiles come from the cost model
  bool deterministic = false;
  std::optional<int32_t> tensor_parallel_size;  // unset: 1 when serving, and takt plan picks
  bool tensor_parallel_graphs = false;
  std::string hardware = "h100-sxm";  // a profile's name or path

  // Cache
  std::optional<int32_t> block_size;             // read it through block_size_on()
  std::optional<int64_t> kv_cache_memory_bytes;  // unset: chosen for the device
  double gpu_memory_utilization = 0.9;
  KvCacheDtype kv_cache_dtype = KvCacheDtype::kAuto;
  bool enable_prefix_caching = true;

  // Ceilings; read them through the functions below
  std::optional<int32_t> max_num_seqs_ceiling;
  std::optional<int32_t> max_num_batched_tokens_ceiling;

  // Batch
  int32_t max_num_seqs = 256;
  std::optional<int32_t> max_num_batched_tokens;  // read it through max_num_batched_tokens_on()
  bool enable_chunked_prefill = true;
  SchedulingPolicy scheduling_policy = SchedulingPolicy::kTargets;
  int32_t num_speculative_tokens = 0;

  // Targets; unset: not judged
  std::optional<Duration> ttft_target;
  std::optional<Duration> itl_target;
  std::optional<Duration> tpot_target;
  std::optional<Duration> e2e_target;

  // Admission
  int32_t max_num_waiting_reqs = 1024;
  int64_t max_num_waiting_tokens = 1'000'000;
  Duration max_queue_time = std::chrono::minutes(5);
  int32_t max_output_tokens = 4096;

  // Network; a port of 0 asks for a free one
  std::string host = "127.0.0.1";
  int32_t grpc_port = 50051;
  int32_t port = 8000;
  std::optional<std::string> api_key;
  std::optional<std::string> admin_key;
  std::optional<std::string> tenants;   // a path
  std::optional<std::string> tls_cert;  // a path; set together with tls_key
  std::optional<std::string> tls_key;
  int32_t max_connections = 10000;
  int64_t max_request_bytes = 16 * kMiB;  // fits an int32_t
  int64_t max_unread_bytes = 4 * kMiB;
  std::optional<Duration> grpc_max_connection_age = std::chrono::minutes(30);

  // Life cycle. Kubernetes kills a pod 30 s after SIGTERM.
  Duration step_timeout = std::chrono::minutes(5);
  Duration drain_delay{};
  Duration drain_timeout = std::chrono::seconds(25);

  // Observing
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
  std::optional<std::string> request_log;  // a path
  std::string metrics_prefix = "takt_";
  std::optional<std::vector<Duration>> histogram_buckets;  // increasing; unset: the default ladder
  std::optional<std::string> otlp_traces_endpoint;         // an http or https URL

  // Roles. A server with the key and no prefill_servers is a prefill server.
  std::vector<std::string> prefill_servers;    // grpc or grpcs URLs, each once
  std::optional<std::string> prefill_key;      // set if there are prefill_servers
  std::optional<std::string> prefill_ca_cert;  // a path; unset: the system's authorities
  int32_t prefill_min_tokens = 1024;
  Duration prefill_timeout = std::chrono::seconds(10);
  int64_t kv_link_bytes_per_second = 10 * (1024 * kMiB);

  // `chosen` is the device in use: never kAuto. `context` is the most tokens in a sequence, which
  // must fit one step when prompts are not chunked.
  int32_t block_size_on(Device chosen) const {
    return block_size.value_or(chosen == Device::kCpu ? 16 : 64);
  }
  int32_t max_num_batched_tokens_on(Device chosen, int32_t context = 0) const {
    const int32_t wanted = std::max(
        {max_num_seqs, chosen == Device::kCpu ? 512 : 8192, enable_chunked_prefill ? 0 : context});
    return max_num_batched_tokens.value_or(
        std::min(wanted, max_num_batched_tokens_ceiling.value_or(wanted)));
  }
  int32_t max_num_seqs_ceiling_on() const {
    return max_num_seqs_ceiling.value_or(std::max(max_num_seqs, 512));
  }
  int32_t max_num_batched_tokens_ceiling_on(Device chosen, int32_t context) const {
    return max_num_batched_tokens_ceiling.value_or(std::max(
        max_num_batched_tokens_on(chosen, context), chosen == Device::kCpu ? 2048 : 16384));
  }

  bool operator==(const Settings&) const = default;
};

}  // namespace takt
