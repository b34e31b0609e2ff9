#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "takt/config/load.h"

namespace takt {
namespace {

using namespace std::chrono_literals;

const std::string& scratch_path() {
  static const std::string kPath = testing::TempDir() + std::to_string(getpid()) + "-takt.yaml";
  return kPath;
}

Result<LoadedSettings> load_file(const std::string& bytes, const NamedValues& flags = {},
                                 const NamedValues& environment = {}) {
  std::ofstream(scratch_path(), std::ios::binary) << bytes;
  auto loaded = load_settings(flags, scratch_path(), environment);
  std::filesystem::remove(scratch_path());
  return loaded;
}

Result<LoadedSettings> load_flag(const std::string& key, const std::string& text) {
  return load_settings({{key, text}}, std::nullopt, {});
}

Settings settings_of(const Result<LoadedSettings>& loaded) {
  EXPECT_TRUE(loaded.ok()) << loaded.status().message();
  return loaded.ok() ? loaded->settings : Settings{};
}

std::string source_of(const LoadedSettings& loaded, const std::string& key) {
  const auto infos = describe_settings();
  return loaded.sources.at(std::ranges::find(infos, key, &SettingInfo::key) - infos.begin());
}

testing::AssertionResult holds(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "missing:\n" << part << "\nfrom:\n" << text.substr(0, 300);
}

testing::AssertionResult refuses(const Result<LoadedSettings>& loaded, const std::string& part) {
  if (loaded.status().code() != StatusCode::kInvalidArgument) {
    return testing::AssertionFailure() << "not refused; expected " << part;
  }
  return holds(loaded.status().message(), part);
}

std::string read_text(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

TEST(Config, FalseAndZeroInTheFileTakeEffect) {
  const Settings settings = settings_of(
      load_file("enable-prefix-caching: false\nport: 0\ngrpc_port: 0\ndrain-timeout: 0\n"));
  EXPECT_FALSE(settings.enable_prefix_caching);
  EXPECT_EQ(settings.port, 0);
  EXPECT_EQ(settings.grpc_port, 0);
  EXPECT_EQ(settings.drain_timeout, 0s);
}

TEST(Config, FlagBeatsVariableBeatsFileBeatsDefault) {
  const auto loaded = load_file("port: 1\ngrpc-port: 2\nmax-num-seqs: 3\nttft-target: 1s\n",
                                {{"port", "7"}, {"port", "8000"}, {"ttft-target", "none"}},
                                {{"TAKT_PORT", "4"}, {"TAKT_GRPC_PORT", "5\r"}});
  ASSERT_EQ(settings_of(loaded), (Settings{.max_num_seqs = 3, .grpc_port = 5}));
  EXPECT_EQ(source_of(*loaded, "port"), "--port");
  EXPECT_EQ(source_of(*loaded, "grpc-port"), "TAKT_GRPC_PORT");
  EXPECT_EQ(source_of(*loaded, "max-num-seqs"), scratch_path() + ":3");
  EXPECT_EQ(source_of(*loaded, "host"), "default");
}

TEST(Config, EachKeySetsItsOwnFieldAndRendersBack) {
  const auto loaded = load_file(R"(
model: "~/it's: #1 \"é\""
served-model-name: 'null'
revision: 0123e4
max-model-len: 100
load-format: dummy
quantization: fp8
chat-template: own.jinja
device: CUDA
threads: 3
gemm: cublas
gemm-table: tiles.txt
deterministic: true
tensor-parallel-size: 2
tensor-parallel-graphs: true
hardware: h200-sxm
block-size: 32
kv-cache-dtype: fp8
kv-cache-memory-bytes: 1000001
gpu-memory-utilization: 0.35
enable-prefix-caching: no
max-num-seqs-ceiling: 12
max-num-batched-tokens-ceiling: 13
max-num-seqs: 5
max-num-batched-tokens: 4
enable-chunked-prefill: off
scheduling-policy: static
num-speculative-tokens: 14
ttft-target: &shared 1.5s
itl-target: 30ms
tpot-target: 250us
e2e-target: 1m30s
max-num-waiting-reqs: 6
max-num-waiting-tokens: 7
max-queue-time: *shared
max-output-tokens: 8
host: '[::1]'
grpc-port: 9
port: 10
api-key: none
admin-key: none
tenants: ~/t.yaml
tls-cert: c.pem
tls-key: k.pem
max-connections: 11
max-request-bytes: 1.5MiB
max-unread-bytes: 2 kB
grpc-max-connection-age: none
step-timeout: 3s
drain-delay: 4s
drain-timeout: 2h
request-log: r.jsonl
otlp-traces-endpoint: https://[::1]:4318/v1/traces
log-level: error
log-format: json
metrics-prefix: "vllm:"
histogram-buckets:
  - 0.5ms
  - 2s
prefill-servers: []
prefill-key: none
prefill-ca-cert: ~/ca.pem
prefill-min-tokens: 15
prefill-timeout: 5s
kv-link-speed: 25GB
)",
                                {}, {{"HOME", "/home/a"}});
  const Settings expected{.model = "/home/a/it's: #1 \"é\"",
                          .served_model_name = "null",
                          .revision = "0123e4",
                          .max_model_len = 100,
                          .load_format = Settings::LoadFormat::kDummy,
                          .quantization = Settings::Quantization::kFp8,
                          .chat_template = "own.jinja",
                          .device = Settings::Device::kCuda,
                          .threads = 3,
                          .gemm = Settings::Gemm::kCublas,
                          .gemm_table = "tiles.txt",
                          .deterministic = true,
                          .tensor_parallel_size = 2,
                          .tensor_parallel_graphs = true,
                          .hardware = "h200-sxm",
                          .block_size = 32,
                          .kv_cache_memory_bytes = 1'000'001,
                          .gpu_memory_utilization = 0.35,
                          .kv_cache_dtype = Settings::KvCacheDtype::kFp8,
                          .enable_prefix_caching = false,
                          .max_num_seqs_ceiling = 12,
                          .max_num_batched_tokens_ceiling = 13,
                          .max_num_seqs = 5,
                          .max_num_batched_tokens = 4,
                          .enable_chunked_prefill = false,
                          .scheduling_policy = Settings::SchedulingPolicy::kStatic,
                          .num_speculative_tokens = 14,
                          .ttft_target = 1500ms,
                          .itl_target = 30ms,
                          .tpot_target = 250us,
                          .e2e_target = 90s,
                          .max_num_waiting_reqs = 6,
                          .max_num_waiting_tokens = 7,
                          .max_queue_time = 1500ms,
                          .max_output_tokens = 8,
                          .host = "::1",
                          .grpc_port = 9,
                          .port = 10,
                          .tenants = "/home/a/t.yaml",
                          .tls_cert = "c.pem",
                          .tls_key = "k.pem",
                          .max_connections = 11,
                          .max_request_bytes = 1'572'864,
                          .max_unread_bytes = 2000,
                          .grpc_max_connection_age = std::nullopt,
                          .step_timeout = 3s,
                          .drain_delay = 4s,
                          .drain_timeout = 2h,
                          .log_level = Settings::LogLevel::kError,
                          .log_format = Settings::LogFormat::kJson,
                          .request_log = "r.jsonl",
                          .metrics_prefix = "vllm:",
                          .histogram_buckets = std::vector<Duration>{500us, 2s},
                          .otlp_traces_endpoint = "https://[::1]:4318/v1/traces",
                          .prefill_ca_cert = "/home/a/ca.pem",
                          .prefill_min_tokens = 15,
                          .prefill_timeout = 5s,
                          .kv_link_bytes_per_second = 25'000'000'000};
  ASSERT_EQ(settings_of(loaded), expected);
  EXPECT_EQ(std::ranges::count(loaded->sources, "default"), 0) << "a key is missing above";
  EXPECT_EQ(settings_of(load_file(render_settings(*loaded))), expected);
}

TEST(Config, PrefillServersAreDifferentGrpcUrlsAndNeedAKeyOfTheirOwn) {
  const NamedValues key = {{"prefill-key", "k"}};
  const auto loaded = load_file("prefill-servers:\n- grpc://a:1\n- grpcs://[::1]:2", key);
  EXPECT_EQ(settings_of(loaded).prefill_servers,
            (std::vector<std::string>{"grpc://a:1", "grpcs://[::1]:2"}));
  EXPECT_TRUE(holds(render_settings(*loaded), "['grpc://a:1', 'grpcs://[::1]:2']"));
  for (const std::string list : {"a", "a:1", "grpc", "http://a", "grpc://a,", "grpc://a:0",
                                 "grpc://a,grpcs://a:50051", "grpc://u:s3cret@a"}) {
    const auto refused = load_file("prefill-servers: " + list, key);
    EXPECT_TRUE(refuses(refused, "prefill-servers must be")) << list;
    EXPECT_EQ(refused.status().message().find("s3cret"), std::string::npos);
  }
  EXPECT_TRUE(refuses(load_flag("prefill-servers", "grpc://a"), "needs prefill-key"));
  EXPECT_TRUE(refuses(load_file("api-key: k", key), "must differ"));
  EXPECT_TRUE(refuses(load_file("admin-key: k", key), "must differ"));
}

TEST(Config, NeverShowsAKey) {
  const auto loaded = load_file("api-key: 0123\nadmin-key: s3cret");
  ASSERT_EQ(settings_of(loaded), (Settings{.api_key = "0123", .admin_key = "s3cret"}));
  const std::string text = render_settings(*loaded);
  EXPECT_EQ(text.find("s3cret"), std::string::npos);
  EXPECT_TRUE(refuses(load_file(text), "api-key must be"));
  for (const char* bytes :
       {"api-key: s3cret x", "api-key: [s3cret]", "api-key:s3cret\nport: 1",
        "api-key: s3cret\nadmin-key: s3cret", "api-kye: s3cret", "port: 1\napi-key:s3cret",
        "port: 1\napi-key=s3cret", "port: 1\napi-key s3cret", "port: 1\ns3cret", "api-key:\ns3cret",
        "port: 1\n api-key s3cret", "s3cret: {a: 1}", "otlp-traces-endpoint: http://u:s3cret@a"}) {
    const Status fault = load_file(bytes).status();
    EXPECT_FALSE(fault.ok()) << bytes;
    EXPECT_EQ(fault.message().find("s3cret"), std::string::npos) << fault.message();
  }
}

TEST(Config, AGuardThatIsLeftEmptyDoesNotPassUnnoticed) {
  for (const char* bytes : {"api-key:", "api-key: #abc", "api-key: &abc", "admin-key: null",
                            "tenants:", "tls-cert:\ntls-key:"}) {
    EXPECT_TRUE(refuses(load_file(bytes), "has no value")) << bytes;
  }
  const auto loaded = load_file("api-key: a", {}, {{"TAKT_API_KEY", ""}});
  ASSERT_EQ(settings_of(loaded).api_key, "a");
  EXPECT_EQ(loaded->warnings, std::vector<std::string>{"TAKT_API_KEY is empty, and is ignored"});
}

TEST(Config, CeilingsAreRoomyAndNeverBelowTheLimits) {
  constexpr auto kCpu = Settings::Device::kCpu;
  EXPECT_EQ(Settings{.max_num_seqs = 1}.max_num_seqs_ceiling_on(), 512);
  EXPECT_EQ(Settings{.max_num_seqs = 600}.max_num_seqs_ceiling_on(), 600);
  EXPECT_EQ(Settings{}.max_num_batched_tokens_ceiling_on(kCpu, 9000), 2048);
  EXPECT_EQ(Settings{.enable_chunked_prefill = false}.max_num_batched_tokens_ceiling_on(kCpu, 9000),
            9000);
  EXPECT_EQ(Settings{.max_num_batched_tokens_ceiling = 100}.max_num_batched_tokens_on(kCpu), 100);
  EXPECT_TRUE(refuses(load_flag("max-num-seqs-ceiling", "8"),
                      "max-num-seqs (default) is 256, but max-num-seqs-ceiling"));
  EXPECT_TRUE(refuses(load_file("max-num-batched-tokens: 9\nmax-num-batched-tokens-ceiling: 8"),
                      "is 9, but max-num-batched-tokens-ceiling"));
}

TEST(Config, RendersDefaultsAndSources) {
  const std::string text = render_settings(*load_flag("port", "8000"));
  EXPECT_TRUE(holds(text, "\nport: 8000                                  # --port\n"));
  EXPECT_EQ(settings_of(load_file(text)), Settings{});
}

TEST(Config, AutoDependsOnTheDevice) {
  constexpr auto kCpu = Settings::Device::kCpu;
  constexpr auto kCuda = Settings::Device::kCuda;
  EXPECT_EQ(Settings{}.block_size_on(kCpu), 16);
  EXPECT_EQ(Settings{}.block_size_on(kCuda), 64);
  EXPECT_EQ(Settings{.block_size = 32}.block_size_on(kCuda), 32);
  EXPECT_EQ(Settings{}.max_num_batched_tokens_on(kCpu), 512);
  EXPECT_EQ(Settings{}.max_num_batched_tokens_on(kCuda), 8192);
  EXPECT_EQ(Settings{.max_num_seqs = 600}.max_num_batched_tokens_on(kCpu), 600);
  EXPECT_EQ(Settings{.max_num_batched_tokens = 7}.max_num_batched_tokens_on(kCpu), 7);
}

TEST(Config, ReadsTheUsualSpellings) {
  for (const char* text :
       {"1000000", " +1000000 ", "1_000_000", "1e+06", "1000000.0", "01000000"}) {
    EXPECT_EQ(settings_of(load_flag("max-output-tokens", text)).max_output_tokens, 1'000'000);
  }
  for (const char* text : {"536870912", "512MiB", "512 mib", "512Mi", "0.5GiB", "536.870912MB"}) {
    EXPECT_EQ(settings_of(load_flag("max-request-bytes", text)).max_request_bytes, 1 << 29);
  }
  for (const char* text : {"90s", "1.5m", "1m30s", "1 min 30 sec", "90000ms", "0.025h"}) {
    EXPECT_EQ(settings_of(load_flag("max-queue-time", text)).max_queue_time, 90s);
  }
  EXPECT_EQ(settings_of(load_flag("model", "\u00a0👩\u200d💻 ")).model, "👩\u200d💻");
  for (const char* text : {"1ms,1s", "[1ms, 1s]"}) {
    EXPECT_EQ(settings_of(load_flag("histogram-buckets", text)).histogram_buckets,
              (std::vector<Duration>{1ms, 1s}));
  }
}

TEST(Config, RefusesBadValuesByName) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {"max-num-seqs",
       {"", "0", "-1", "65537", "4294967297", "1e999", "nan", "2.5", "4.000", "4,000", "4k", "0x10",
        "_1", "1 2", "auto"}},
      {"port", {"65536", "-1", "+-0", "tcp://127.0.0.1:9"}},
      {"block-size", {"8", "48", "512"}},
      {"gpu-memory-utilization", {"0", "90", "90%", "0,9", "nan", "inf"}},
      {"kv-cache-memory-bytes", {"4", "4G", "-1GiB", "GiB", "1GiB2", "99999999999999TiB"}},
      {"ttft-target", {"30", "0", "-1s", "ms", "1s2", "1e30s", "99999999999999999999h", "25h"}},
      {"enable-prefix-caching", {"2", "flase", ""}},
      {"device", {"gpu", "cuda:0"}},
      {"host", {"0.0.0.0:8000", "http://localhost", "a b", "[]"}},
      {"served-model-name", {"", "a\nb", "a\x1b[0m", "\xff", "a\u200b", std::string(5000, 'a')}},
      {"otlp-traces-endpoint", {"localhost:4318", "grpc://a:1", "http://", "http://a:0"}},
      {"metrics-prefix", {"", "1a", "a-b", "a b"}},
      {"histogram-buckets", {"[]", "1s,1s", "2s,1s", "1s,", "0.1,0.2"}},
  };
  for (const auto& [key, texts] : cases) {
    for (const std::string& text : texts) {
      EXPECT_TRUE(refuses(load_flag(key, text), key + " must be ")) << text;
    }
  }
  EXPECT_EQ(
      load_flag("threads", "a\n\x1b").status().message(),
      R"(--threads: threads must be auto, or a whole number from 1 to 1024, not "a\x0a\x1b")");
  EXPECT_TRUE(refuses(load_flag("tls-key", "k.pem"), "must be set together"));
  EXPECT_TRUE(refuses(load_flag("port", "50051"), "port (--port) and grpc-port (default)"));
  EXPECT_TRUE(refuses(load_file("port: x", {{"port", "1"}}), "takt.yaml:1: port must be"));
}

TEST(Config, ReadsFilesAsPeopleSaveThem) {
  const std::string plain = "# note\nport: 1\nenable-prefix-caching: false\n";
  std::string little_endian = "\xff\xfe";
  std::string big_endian = "\xfe\xff";
  for (const char c : plain) {
    little_endian += {c, '\0'};
    big_endian += {'\0', c};
  }
  for (const std::string& bytes : std::vector<std::string>{
           plain,
           "\xef\xbb\xbf" + plain,
           little_endian,
           big_endian,
           "# caf\xe9 in Latin-1\n" + plain,
           "---\nconfig_version: 1\n" + plain + "...\n",
           plain + "---\n",
           "port: 1\r\nenable-prefix-caching: false\r\n",
           "# note\rport: 1\renable-prefix-caching: false\r",
           "port:\t1\t# note\nenable_prefix_caching:\tNo",
           "  port : '1'  \n  enable-prefix-caching: \"FALSE\"\n  host:\n  threads: ~\n",
           R"({"port": 1, "enable-prefix-caching": false})",
       }) {
    EXPECT_EQ(settings_of(load_file(bytes)), (Settings{.enable_prefix_caching = false, .port = 1}))
        << bytes;
  }
  for (const char* empty : {"", "\n", "# nothing\n", "---\n", "{}", "\xef\xbb\xbf"}) {
    EXPECT_EQ(settings_of(load_file(empty)), Settings{});
  }
}

TEST(Config, FileErrorsGiveTheLine) {
  const NamedValues cases = {
      {"port: 1\r\n\r\nmax-num-seq: 4",
       R"(:3: "max-num-seq" is not a setting; did you mean max-num-seqs?)"},
      {"colour:\n", R"(:1: "colour" is not a setting; `takt serve --help`)"},
      {"config-versoin: 1",
       ":1: \"config-versoin\" is not a setting; did you mean config-version?"},
      {"grpc-port: 1\ngrpc_port: 1", R"(:2: "grpc_port" is already set at )"},
      {"future: {a: 1}\nconfig-version: 2", ":2: config-version 2 is for a newer takt"},
      {"config-version: one", ":1: config-version must be 1"},
      {"port: 1\nserver:\n  host: a", R"(:2: "server" has a nested value)"},
      {"model: [a, b]", R"(:1: "model" takes one value)"},
      {"port: 1\n---\nhost: a", ":3: a second YAML document"},
      {"port=1", ":1: expected `key: value`"},
      {"- port: 1", ":1: expected `key: value`"},
      {"[a]: 1", ":1: expected `key: value`"},
      {"port: 1\nmetrics-prefix: vllm:\n", ":2: not valid YAML"},
      {"model: " + std::string(9000, 'a'), R"(:1: "model" is too long)"},
      {"model: " + std::string(100'000, '['), ":1: not valid YAML"},
      {",", ": not one YAML document"},
      {std::string((1 << 20) + 1, '#'), ": a config file is at most 1MiB"},
  };
  for (const auto& [bytes, message] : cases) {
    EXPECT_TRUE(refuses(load_file(bytes), scratch_path() + message));
  }
  EXPECT_TRUE(refuses(load_settings({}, "absent.yaml", {}),
                      "absent.yaml: cannot read the config file: No such file"));
  EXPECT_TRUE(refuses(load_settings({}, ".", {}), "Is a directory"));
}

TEST(Config, ADamagedFileIsRefusedOrRendersBack) {
  const std::string whole = render_settings(*load_flag("histogram-buckets", "1ms,1s"));
  const std::string_view damage = "\n\r\t :,-#&*!|>'\"[]{}?%\\\xff";
  int loaded_count = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    std::string bytes = whole;
    for (int i = 0; i < 3; ++i) bytes[random() % bytes.size()] = damage[random() % damage.size()];
    const auto loaded = load_file(bytes);
    if (loaded.ok() && (loaded->settings.api_key || loaded->settings.admin_key))
      continue;  // not shown
    if (loaded.ok()) {
      ++loaded_count;
      ASSERT_EQ(settings_of(load_file(render_settings(*loaded))), loaded->settings) << seed;
    } else {
      ASSERT_TRUE(refuses(loaded, scratch_path())) << seed;
      ASSERT_EQ(loaded.status().message().find_first_of("\n\r\xff"), std::string::npos) << seed;
    }
  }
  EXPECT_GT(loaded_count, 0);
  EXPECT_LT(loaded_count, 1000);
}

TEST(Config, IgnoresVariablesMeantForOthers) {
  const auto loaded = load_settings({}, std::nullopt,
                                    {{"TAKT_PORT", "tcp://127.0.0.1:9"},
                                     {"TAKT_GRPC_PORT", "tcp://127.0.0.1:9"},
                                     {"TAKT_SERVICE_HOST", "127.0.0.1"},
                                     {"TAKT_SERVICE_PORT_GRPC", "9"},
                                     {"TAKT_PORT_8000_TCP", "tcp://127.0.0.1:9"},
                                     {"TAKT_CANARY_PORT_8000_TCP_PORT", "9"},
                                     {"TAKT_TEST_MODEL", "a"},
                                     {"TAKT_EMULATOR_SMS", "4"},
                                     {"TAKT_BUILD_DIR", "a"},
                                     {"TAKT_MODEL", ""},
                                     {"PORT", "9"}});
  ASSERT_EQ(settings_of(loaded), Settings{});
  EXPECT_TRUE(loaded->warnings.empty());
}

TEST(Config, ReportsWrongVariables) {
  const auto loaded =
      load_settings({}, std::nullopt, {{"TAKT_MAX_NUM_SEQ", "4"}, {"TAKT_PASSWORD", "secret"}});
  ASSERT_EQ(settings_of(loaded), Settings{});
  ASSERT_EQ(loaded->warnings.size(), 2);
  EXPECT_TRUE(holds(loaded->warnings[0], "did you mean TAKT_MAX_NUM_SEQS?"));
  EXPECT_EQ(loaded->warnings[1], R"(the variable "TAKT_PASSWORD" is not a setting and is ignored)");
  EXPECT_TRUE(
      refuses(load_settings({}, std::nullopt, {{"TAKT_PORT", "x"}}), "TAKT_PORT: port must be"));
}

TEST(Config, SuggestsTheNearestKey) {
  EXPECT_EQ(nearest_key("--prot=1"), "port");
  EXPECT_EQ(nearest_key("MAX_MODEL_LENGTH"), "max-model-len");
  EXPECT_EQ(nearest_key("ttft"), "ttft-target");
  EXPECT_EQ(nearest_key("gpu-memory-utilisation"), "gpu-memory-utilization");
  EXPECT_EQ(nearest_key("--"), std::nullopt);
  EXPECT_EQ(nearest_key("banana"), std::nullopt);
}

// A failure prints the text to paste.
TEST(Config, TheManualHasEverySetting) {
  std::string rows = "| Key | Default | Takes | Meaning |\n|---|---|---|---|\n";
  std::string group;
  for (const SettingInfo& info : describe_settings()) {
    if (std::exchange(group, info.group) != info.group) rows += "| **" + group + "** | | | |\n";
    rows += "| `" + info.key + "` | `" + info.default_text + "` | " + info.accepts + " | " +
            info.help + " |\n";
  }
  EXPECT_TRUE(holds(read_text("../docs/configuration.md") + "\n", rows + "\n"));
}

TEST(Config, TheExampleHasEverySettingAtItsDefault) {
  const std::string path = "../examples/takt.yaml";
  EXPECT_EQ(settings_of(load_settings({}, path, {})), Settings{});
  const std::string example = read_text(path);
  std::string prose;  // the comments, unwrapped
  std::istringstream lines(example);
  for (std::string line; std::getline(lines, line);) {
    prose += line.starts_with("# ") ? line.substr(1) : "\n" + line + "\n";
  }
  for (const SettingInfo& info : describe_settings()) {
    EXPECT_TRUE(holds(prose, info.help + "\n" + info.key + ": " + info.default_text + "\n"));
  }
}

}  // namespace
}  // namespace takt
