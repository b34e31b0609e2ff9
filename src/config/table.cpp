// The one table of settings. A new setting is a field in Settings and a row here; the tests then
// say what docs/configuration.md and examples/takt.yaml lack.

#include "table.h"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>
#include <set>

#include "takt/config/values.h"
#include "takt/core/endpoint.h"

namespace takt::config {
namespace {

using namespace std::chrono_literals;

// The values that a setting takes, and how they are spelt.
template <typename T>
struct Kind {
  std::string name;
  std::string accepts;
  std::function<std::optional<T>(std::string_view)> parse;
  std::function<std::string(const T&)> format;
  bool is_secret = false;
};

template <typename T, typename Parse, typename Format>
Kind<T> range(std::string name, const std::string& noun, Parse parse, Format format, T low,
              T high) {
  return {std::move(name), noun + " from " + format(low) + " to " + format(high),
          [=](std::string_view text) -> std::optional<T> {
            const auto value = parse(text);
            if (!value || *value < low || *value > high) return std::nullopt;
            return static_cast<T>(*value);
          },
          format};
}

std::string format_integer(int64_t value) { return std::to_string(value); }

template <typename T = int32_t>
Kind<T> integer(std::type_identity_t<T> low, std::type_identity_t<T> high) {
  return range<T>("N", "a whole number", parse_integer, format_integer, low, high);
}

Kind<double> fraction(double low) {
  return range("FRACTION", "a number", parse_number, format_number, low, 1.0);
}

Kind<int64_t> size(int64_t low, int64_t high) {
  return range("SIZE", "a size", parse_size, format_size, low, high);
}

Kind<Duration> duration(Duration low) {
  return range<Duration>("DURATION", "a duration with a unit,", parse_duration, format_duration,
                         low, 24h);
}

Kind<bool> boolean() {
  return {"BOOL", "true or false", parse_boolean,
          [](bool value) { return value ? "true" : "false"; }};
}

template <typename T>
Kind<T> choice(const std::vector<std::pair<std::string, T>>& words) {
  Kind<T> kind;
  for (const auto& [word, value] : words) {
    const bool first = kind.name.empty();
    kind.name += (first ? "" : "|") + word;
    kind.accepts += (first ? "" : word == words.back().first ? " or " : ", ") + word;
  }
  kind.parse = [words](std::string_view text) -> std::optional<T> {
    const auto found =
        std::ranges::find(words, lower_case(text), &std::pair<std::string, T>::first);
    return found == words.end() ? std::nullopt : std::optional(found->second);
  };
  kind.format = [words](T value) {
    return std::ranges::find(words, value, &std::pair<std::string, T>::second)->first;
  };
  return kind;
}

// `word` stands for no value.
template <typename T>
Kind<std::optional<T>> or_word(const std::string& word, const Kind<T>& kind) {
  using Value = std::optional<T>;
  return {kind.name, word + ", or " + kind.accepts,
          [=](std::string_view text) -> std::optional<Value> {
            if (lower_case(text) == word) return std::optional<Value>(std::in_place);
            const Value value = kind.parse(text);
            return value ? std::optional<Value>(value) : std::nullopt;
          },
          [=](const Value& value) { return value ? kind.format(*value) : word; }, kind.is_secret};
}

bool is_made_of(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(lower_case(text), [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ||
           punctuation.find(c) != std::string_view::npos;
  });
}

std::string format_text(const std::string& text) {
  if (is_made_of(text, "._/-") && !text.starts_with('-') && lower_case(text) != "null") return text;
  std::string quoted = "'";
  for (const char c : text) quoted.append(c == '\'' ? 2 : 1, c);
  return quoted + "'";
}

std::optional<std::string> parse_text(std::string_view text) {
  constexpr size_t kMaxBytes = 4096;  // the longest path
  if (text.empty() || text.size() > kMaxBytes || !is_printable(text)) return std::nullopt;
  return std::string(text);
}

Kind<std::string> text(std::string name) {
  return {std::move(name), "a line of printable text", parse_text, format_text};
}

Kind<std::string> secret() {
  return {"KEY", std::string(kKeyAccepts),
          [](std::string_view text) { return is_key(text) ? parse_text(text) : std::nullopt; },
          [](const std::string& /*key*/) { return "(not shown)"; }, true};
}

Kind<std::string> http_url() {
  return {"URL", "an http:// or https:// URL",
          [](std::string_view text) {
            const Result<ServerUrl> url = parse_url(text);
            return url.ok() && !url->grpc ? parse_text(text) : std::nullopt;
          },
          format_text};
}

std::optional<std::string> parse_host(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  auto host = parse_text(text);
  in6_addr address{};
  if (host && (is_made_of(*host, "._-") || inet_pton(AF_INET6, host->c_str(), &address) == 1)) {
    return host;
  }
  return std::nullopt;
}

Kind<std::string> host() {
  return {"HOST", "an IP address or a host name, without a port", parse_host, format_text};
}

Kind<std::string> metric_name() {
  return {"PREFIX", "letters, digits, underscores and colons, not starting with a digit",
          [](std::string_view text) {
            const bool valid = is_made_of(text, "_:") && text.find_first_of("0123456789") != 0;
            return valid ? parse_text(text) : std::nullopt;
          },
          format_text};
}

Kind<std::vector<Duration>> buckets() {
  constexpr size_t kMaxBuckets = 200;
  return {"DURATION,...",
          "a list of up to " + std::to_string(kMaxBuckets) + " increasing durations with units",
          [](std::string_view text) {
            const auto list = parse_durations(text);
            const bool valid =
                list && list->size() <= kMaxBuckets &&
                std::ranges::adjacent_find(*list, std::greater_equal()) == list->end();
            return valid ? list : std::nullopt;
          },
          format_durations};
}

using Urls = std::vector<std::string>;
constexpr size_t kMaxUrls = 64;

std::optional<Urls> parse_grpc_urls(std::string_view text) {
  Urls urls;
  if (text.empty() || lower_case(text) == "none") return urls;  // YAML's [] arrives empty
  std::set<std::string> seen;
  while (urls.size() < kMaxUrls) {
    const size_t comma = text.find(',');
    const std::string_view item = trim(text.substr(0, comma));
    const Result<ServerUrl> url = parse_url(item);
    // Without a scheme, any word would pass for a host.
    if (!item.starts_with("grpc") || item.find("://") == std::string_view::npos || !url.ok() ||
        !seen.insert(url->authority()).second) {
      return std::nullopt;
    }
    urls.emplace_back(item);
    if (comma == std::string_view::npos) return urls;
    text.remove_prefix(comma + 1);
  }
  return std::nullopt;
}

Kind<Urls> grpc_urls() {
  return {"URL,...",
          "none, or a list of up to " + std::to_string(kMaxUrls) +
              " different grpc:// or grpcs:// URLs",
          parse_grpc_urls, [](const Urls& urls) {
            std::string list;
            for (const std::string& url : urls)
              list += (list.empty() ? "[" : ", ") + format_text(url);
            return urls.empty() ? "none" : list + "]";
          }};
}

class Builder {
 public:
  void group(std::string name) {
    group_ = std::move(name);
    live_ = false;
  }
  void live_group(const std::string& name) {
    group_ = name + ", live";
    live_ = true;
  }

  // `Field` is T, or an optional T whose absence has no spelling but YAML's null.
  template <typename Field, typename T>
  void add(const char* key, Field Settings::* field, const Kind<T>& kind, const char* help) {
    Row& row = rows_.emplace_back();
    row.is_list =
        std::is_same_v<T, std::optional<std::vector<Duration>>> || std::is_same_v<T, Urls>;
    row.assign = [field, parse = kind.parse](std::string_view text, Settings& settings) {
      auto value = parse(text);
      if (!value) return false;
      settings.*field = std::move(*value);
      return true;
    };
    row.same = [field](const Settings& a, const Settings& b) { return a.*field == b.*field; };
    row.copy = [field](const Settings& from, Settings& to) { to.*field = from.*field; };
    row.format = [field, format = kind.format](const Settings& settings) -> std::string {
      if constexpr (std::is_same_v<Field, T>) {
        return format(settings.*field);
      } else {
        return settings.*field ? format(*(settings.*field)) : "null";
      }
    };
    row.info = {.key = key,
                .group = group_,
                .help = help,
                .value_name = kind.name,
                .accepts = kind.accepts,
                .default_text = row.format(Settings{}),
                .is_boolean = std::is_same_v<T, bool>,
                .is_live = live_,
                .is_secret = kind.is_secret};
  }

  // Marks the last row.
  void guard() { rows_.back().is_guard = true; }

  std::vector<Row> take() { return std::move(rows_); }

 private:
  std::string group_;
  bool live_ = false;
  std::vector<Row> rows_;
};

using S = Settings;
constexpr int64_t kKiB = 1024;
constexpr int64_t kGiB = kKiB * S::kMiB;

void add_model(Builder& b) {
  b.group("Model");
  b.add("model", &S::model, text("MODEL"), "A model folder, or a Hugging Face id to download.");
  b.add("served-model-name", &S::served_model_name, text("NAME"),
        "The name that clients and metrics use. When unset, the value of model.");
  b.add("revision", &S::revision, text("REVISION"), "The branch, tag or commit to download.");
  b.add("max-model-len", &S::max_model_len, or_word("auto", integer(2, 1 << 24)),
        "The most tokens in a prompt and its answer together. auto takes the model's context, "
        "shrunk to fit the KV cache; a number beyond either is an error.");
  b.add("quantization", &S::quantization,
        choice<S::Quantization>({{"none", S::Quantization::kNone},
                                 {"int8", S::Quantization::kInt8},
                                 {"fp8", S::Quantization::kFp8}}),
        "int8 quantizes every matrix at load, in blocks of 32, on the CPU only. "
        "fp8 quantizes the layers' weights and activations, on a Hopper GPU only. A checkpoint "
        "that is already in FP8 needs no setting.");
  b.add("load-format", &S::load_format,
        choice<S::LoadFormat>({{"auto", S::LoadFormat::kAuto}, {"dummy", S::LoadFormat::kDummy}}),
        "dummy makes up random weights and needs only config.json.");
  b.add("chat-template", &S::chat_template, or_word("auto", text("FILE")),
        "A file with the Jinja template for chats. auto takes the model's own.");
}

void add_device(Builder& b) {
  b.group("Device");
  b.add("device", &S::device,
        choice<S::Device>({{"auto", S::Device::kAuto},
                           {"cpu", S::Device::kCpu},
                           {"cuda", S::Device::kCuda},
                           {"sim", S::Device::kSim}}),
        "Where the model runs. auto takes a GPU when there is one, and otherwise logs why not. "
        "sim computes nothing, and takes the time that hardware would.");
  b.add("threads", &S::threads, or_word("auto", integer(1, 1024)),
        "Threads for the CPU kernels. auto follows the process's affinity and cgroup quota.");
  b.add("gemm", &S::gemm,
        choice<S::Gemm>(
            {{"auto", S::Gemm::kAuto}, {"takt", S::Gemm::kTakt}, {"cublas", S::Gemm::kCublas}}),
        "Whose matrix multiplication runs on a GPU. auto is takt on Hopper and cublas elsewhere.");
  b.add("gemm-table", &S::gemm_table, or_word("auto", text("FILE")),
        "A file of measured tile choices for takt's GEMM. auto leaves them to a cost model.");
  b.add("deterministic", &S::deterministic, boolean(),
        "On a GPU, makes an answer independent of its batch, as it always is on the CPU. It needs "
        "Hopper and takt's GEMM, and slows small batches.");
  b.add("tensor-parallel-size", &S::tensor_parallel_size, or_word("auto", integer(1, 64)),
        "How many GPUs share the model. auto is 1 for a server, and takt plan picks the size that "
        "needs the fewest GPUs.");
  b.add(
      "tensor-parallel-graphs", &S::tensor_parallel_graphs, boolean(),
      "Capture CUDA graphs when several GPUs share the model. NCCL warns that this can deadlock.");
  b.add("hardware", &S::hardware, text("PROFILE"),
        "The GPU that sim and takt plan model: h100-sxm, h200-sxm, or a profile's file.");
}

void add_cache(Builder& b) {
  b.group("Cache");
  b.add("block-size", &S::block_size,
        or_word("auto",
                choice<int32_t>({{"16", 16}, {"32", 32}, {"64", 64}, {"128", 128}, {"256", 256}})),
        "Tokens in a block of the KV cache. auto is 16 on CPU and 64 on CUDA.");
  b.add("kv-cache-dtype", &S::kv_cache_dtype,
        choice<S::KvCacheDtype>({{"auto", S::KvCacheDtype::kAuto}, {"fp8", S::KvCacheDtype::kFp8}}),
        "How keys and values are stored. auto is bf16. fp8 holds twice the tokens, less exactly, "
        "on a GPU of sm_90 or later.");
  b.add("kv-cache-memory-bytes", &S::kv_cache_memory_bytes,
        or_word("auto", size(kKiB, 16 * kKiB * kGiB)),
        "The size of the KV cache. On CPU, auto is half of the available memory, up to 4GiB; on "
        "CUDA, what gpu-memory-utilization leaves.");
  b.add("gpu-memory-utilization", &S::gpu_memory_utilization, fraction(0.001),
        "The share of the GPU's memory for weights, buffers and the KV cache together. Unused when "
        "kv-cache-memory-bytes is set.");
  b.add("enable-prefix-caching", &S::enable_prefix_caching, boolean(),
        "Reuse the cached blocks of a prompt that starts like an earlier one.");
}

void add_ceilings(Builder& b) {
  b.group("Ceilings");
  b.add("max-num-seqs-ceiling", &S::max_num_seqs_ceiling, or_word("auto", integer(1, 1 << 16)),
        "How far a reload may raise max-num-seqs. It sizes buffers at start-up. auto is 512, or "
        "max-num-seqs if that is more.");
  b.add("max-num-batched-tokens-ceiling", &S::max_num_batched_tokens_ceiling,
        or_word("auto", integer(1, 1 << 20)),
        "The same for max-num-batched-tokens. auto is 2048 on CPU and 16384 on CUDA, or "
        "max-num-batched-tokens if that is more.");
}

void add_batch(Builder& b) {
  b.live_group("Batch");
  b.add("max-num-seqs", &S::max_num_seqs, integer(1, 1 << 16),
        "The most sequences that run at once.");
  b.add("max-num-batched-tokens", &S::max_num_batched_tokens, or_word("auto", integer(1, 1 << 20)),
        "The most tokens in a step: fewer shorten the gaps between tokens, more speed up prompts. "
        "The targets policy may take fewer. "
        "auto is 512 on CPU and 8192 on CUDA, or max-num-seqs if that is more.");
  b.add("enable-chunked-prefill", &S::enable_chunked_prefill, boolean(),
        "Spread a long prompt over several steps, so that running streams keep moving.");
  b.add("scheduling-policy", &S::scheduling_policy,
        choice<S::SchedulingPolicy>({{"targets", S::SchedulingPolicy::kTargets},
                                     {"fcfs", S::SchedulingPolicy::kFcfs},
                                     {"static", S::SchedulingPolicy::kStatic}}),
        "targets orders requests and sizes steps to keep the latency targets. fcfs is first come, "
        "first served. static, a baseline, runs each batch to its end before the next.");
  // CUDA's attention splits the keys only for segments of up to 16 tokens.
  b.add("num-speculative-tokens", &S::num_speculative_tokens, integer(0, 15),
        "The most tokens that a step guesses ahead for a sequence, by looking up its last few in "
        "its own text. 0 turns guessing off.");
}

void add_targets(Builder& b) {
  const auto target = or_word("none", duration(1us));
  b.live_group("Targets");
  b.add("ttft-target", &S::ttft_target, target,
        "A request misses its targets when its first token takes longer than this. Unset, the "
        "targets policy derives one.");
  b.add("itl-target", &S::itl_target, target,
        "A request misses its targets when its worst gap between tokens is longer than this. "
        "Unset, the targets policy derives one.");
  b.add("tpot-target", &S::tpot_target, target,
        "A request misses its targets when its mean gap between tokens is longer than this.");
  b.add("e2e-target", &S::e2e_target, target,
        "A request misses its targets when its last token takes longer than this.");
}

void add_admission(Builder& b) {
  b.live_group("Admission");
  b.add("max-num-waiting-reqs", &S::max_num_waiting_reqs, integer(1, 1'000'000),
        "The most requests in the queue. Others are refused at once.");
  b.add("max-num-waiting-tokens", &S::max_num_waiting_tokens, integer<int64_t>(1, 1'000'000'000),
        "The most prompt tokens in the queue. An empty queue takes any valid prompt.");
  b.add("max-queue-time", &S::max_queue_time, duration(1ms),
        "A request that has waited this long without starting is refused. The targets policy "
        "refuses it as soon as it can tell.");
  b.add("max-output-tokens", &S::max_output_tokens, integer(1, 1 << 24),
        "The longest answer to a request that sets no max_tokens.");
}

void add_network(Builder& b) {
  b.group("Network");
  b.add("host", &S::host, host(),
        "The address that both ports listen on. 0.0.0.0 opens them to other machines.");
  b.add("grpc-port", &S::grpc_port, integer(0, 65535), "The port for gRPC. 0 picks a free one.");
  b.add("port", &S::port, integer(0, 65535),
        "The HTTP port, for the OpenAI API, metrics and health. 0 picks a free one.");
  b.add("api-key", &S::api_key, or_word("none", secret()),
        "The key that clients must send as a bearer token. Health and metrics need none.");
  b.guard();
  b.add("admin-key", &S::admin_key, or_word("none", secret()),
        "The key for /debug/requests and takt explain, which need it once any key is set.");
  b.guard();
  b.add("tenants", &S::tenants, or_word("none", text("FILE")),
        "A YAML file that gives each tenant its keys, its limits and a prefix cache of its own.");
  b.guard();
  b.add("tls-cert", &S::tls_cert, or_word("none", text("FILE")),
        "A PEM certificate chain. With it, both ports speak only TLS.");
  b.guard();
  b.add("tls-key", &S::tls_key, or_word("none", text("FILE")),
        "The certificate's private key, in PEM and without a passphrase.");
  b.guard();
  b.add("max-connections", &S::max_connections, integer(1, 1 << 20),
        "The most open connections on each port. Further ones are refused as overload, except "
        "for health and metrics.");
  b.add("max-request-bytes", &S::max_request_bytes, size(kKiB, kGiB),
        "The largest gRPC request or HTTP body.");
  b.add("max-unread-bytes", &S::max_unread_bytes, size(kKiB, kGiB),
        "A stream whose client falls this far behind is cut off.");
  b.add("grpc-max-connection-age", &S::grpc_max_connection_age, or_word("none", duration(1s)),
        "A gRPC client is asked to reconnect after about this long, so that it finds new "
        "replicas. Its open calls go on.");
}

void add_operations(Builder& b) {
  b.group("Life cycle");
  b.add("step-timeout", &S::step_timeout, duration(10ms),
        "A step that takes longer than this is stuck: liveness fails and the server exits.");
  b.add("drain-delay", &S::drain_delay, duration(0s),
        "How long after SIGTERM the server is unready but still takes requests, while load "
        "balancers find out.");
  b.add("drain-timeout", &S::drain_timeout, duration(0s),
        "How long accepted requests may go on after SIGTERM and drain-delay.");

  b.group("Observing");
  b.add("log-level", &S::log_level,
        choice<S::LogLevel>({{"debug", S::LogLevel::kDebug},
                             {"info", S::LogLevel::kInfo},
                             {"warning", S::LogLevel::kWarning},
                             {"error", S::LogLevel::kError}}),
        "The least severe message that is logged.");
  b.add("log-format", &S::log_format,
        choice<S::LogFormat>({{"text", S::LogFormat::kText}, {"json", S::LogFormat::kJson}}),
        "json writes one object a line.");
  b.add(
      "request-log", &S::request_log, or_word("none", text("FILE")),
      "A file that gets a line of JSON for each request: where its time went, but never its text.");
  b.add("metrics-prefix", &S::metrics_prefix, metric_name(),
        "The start of every metric's name. 'vllm:' feeds dashboards made for vLLM.");
  b.add("histogram-buckets", &S::histogram_buckets, or_word("auto", buckets()),
        "The upper bounds of the latency histograms' buckets. auto runs from 100us to 10m and "
        "puts any quantile within 25%.");
  b.add("otlp-traces-endpoint", &S::otlp_traces_endpoint, or_word("none", http_url()),
        "Where spans are sent over OTLP/HTTP, such as http://localhost:4318/v1/traces.");
}

void add_roles(Builder& b) {
  b.group("Roles");
  b.add("prefill-servers", &S::prefill_servers, grpc_urls(),
        "Servers that compute this one's long prompts and send it the KV blocks. If they fail, it "
        "computes the prompts itself.");
  b.add("prefill-key", &S::prefill_key, or_word("none", secret()),
        "The secret that this server shows to its prefill-servers. A server that lists none "
        "computes prompts for whoever shows it.");
  b.guard();
  b.add("prefill-ca-cert", &S::prefill_ca_cert, or_word("auto", text("FILE")),
        "A PEM file of the authorities that vouch for grpcs:// prefill servers. auto takes the "
        "system's.");
  b.add("prefill-min-tokens", &S::prefill_min_tokens, integer(1, 1 << 24),
        "A prompt goes to a prefill server when at least this many of its tokens are not in the "
        "prefix cache.");
  b.add("prefill-timeout", &S::prefill_timeout, duration(10ms),
        "A transfer that moves no block for this long is given up: the prefill server frees the "
        "blocks, and the other computes the rest.");
  b.add("kv-link-speed", &S::kv_link_bytes_per_second, size(kKiB, 16 * kKiB * kGiB),
        "The bytes a second that sim and takt plan assume a server can take in from its prefill "
        "servers.");
}

}  // namespace

const std::vector<Row>& table() {
  static const std::vector<Row> kRows = [] {
    Builder builder;
    for (const auto add : {add_model, add_device, add_cache, add_ceilings, add_batch, add_targets,
                           add_admission, add_network, add_operations, add_roles}) {
      add(builder);
    }
    return builder.take();
  }();
  return kRows;
}

}  // namespace takt::config
