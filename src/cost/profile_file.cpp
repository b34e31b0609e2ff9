// A hardware profile as JSON. Each struct's fields are listed once, for reading and for writing.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>
#include <type_traits>
#include <utility>

#include "built_in_profiles.h"
#include "takt/cost/hardware.h"

namespace takt {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr int kMaxDepth = 8;
constexpr size_t kMaxListItems = 256;
constexpr size_t kMaxTextBytes = 400;

struct Range {
  double least;
  double most;
};

constexpr Range kSeconds = {0, 1};
constexpr Range kRate = {1e6, 1e20};
constexpr Range kMemory = {1 << 20, 1e15};
constexpr Range kWidth = {1, 1 << 21};
constexpr Range kCount = {0, 1 << 30};
constexpr Range kPositions = {0, 1e15};

void fields(auto& io, GemmRates& rates) {
  io.number("launch_seconds", rates.launch_seconds, kSeconds);
  io.number("bytes_per_second", rates.bytes_per_second, kRate);
  io.number("flops", rates.flops, kRate);
  io.number("input_seconds", rates.input_seconds, kSeconds);
}

void fields(auto& io, AttentionRates& rates) {
  io.number("launch_seconds", rates.launch_seconds, kSeconds);
  io.number("kv_head_seconds", rates.kv_head_seconds, kSeconds);
  io.number("bytes_per_second", rates.bytes_per_second, kRate);
  io.number("query_seconds", rates.query_seconds, kSeconds);
  io.number("flops", rates.flops, kRate);
}

void fields(auto& io, AllReduceRates& rates) {
  io.number("gpus", rates.gpus, {2, 1024});
  io.number("launch_seconds", rates.launch_seconds, kSeconds);
  io.number("bytes_per_second", rates.bytes_per_second, kRate);
}

void fields(auto& io, KernelRates& rates) {
  io.number("launch_seconds", rates.launch_seconds, kSeconds);
  io.object("gemm_bf16", rates.gemm_bf16);
  io.object("gemm_fp8", rates.gemm_fp8);
  io.object("attention_bf16", rates.attention_bf16);
  io.object("attention_fp8", rates.attention_fp8);
  io.list("all_reduce", rates.all_reduce, 0);
}

void fields(auto& io, ModelShape& model) {
  io.number("hidden_size", model.hidden_size, kWidth);
  io.number("intermediate_size", model.intermediate_size, kWidth);
  io.number("layers", model.layers, kWidth);
  io.number("heads", model.heads, kWidth);
  io.number("kv_heads", model.kv_heads, kWidth);
  io.number("head_size", model.head_size, kWidth);
  io.number("vocabulary_size", model.vocabulary_size, kWidth);
  io.boolean("tied_embeddings", model.tied_embeddings);
  io.boolean("fp8_weights", model.fp8_weights);
  io.boolean("int8_weights", model.int8_weights);
  io.boolean("fp8_cache", model.fp8_cache);
}

void fields(auto& io, TimedStep& step) {
  io.number("tokens", step.shape.tokens, {1, kCount.most});
  io.number("samples", step.shape.samples, kCount);
  io.number("decodes", step.shape.decodes, kCount);
  io.number("chunks", step.shape.chunks, kCount);
  io.number("decode_context", step.shape.decode_context, kPositions);
  io.number("chunk_context", step.shape.chunk_context, kPositions);
  io.number("chunk_pairs", step.shape.chunk_pairs, kPositions);
  io.number("seconds", step.seconds, {1e-9, 3600});
}

void fields(auto& io, Calibration& calibration) {
  io.object("model", calibration.model);
  io.list("steps", calibration.steps, 1);
  io.numbers("slowdowns", calibration.jitter.slowdowns, {0.01, 100});
}

void fields(auto& io, HardwareProfile& profile) {
  io.text("name", profile.name);
  io.text("evidence", profile.evidence);
  io.boolean("is_gpu", profile.is_gpu);
  io.number("memory_bytes", profile.memory_bytes, kMemory);
  io.number("peak_bytes_per_second", profile.peak_bytes_per_second, kRate);
  io.number("peak_flops", profile.peak_flops, kRate);
  io.object("kernels", profile.kernels);
  if (profile.calibration) io.object("calibration", *profile.calibration);
}

struct Writer {
  Json& json;

  void number(const char* key, auto value, Range /*range*/) { json[key] = value; }
  void numbers(const char* key, const std::vector<double>& values, Range /*range*/) {
    json[key] = values;
  }
  void boolean(const char* key, bool value) { json[key] = value; }
  void text(const char* key, const std::string& value) { json[key] = value; }
  void object(const char* key, auto& value) {
    Writer inner{json[key]};
    fields(inner, value);
  }
  void list(const char* key, auto& values, size_t /*least*/) {
    json[key] = Json::array();
    for (auto& value : values) {
      Writer inner{json[key].emplace_back()};
      fields(inner, value);
    }
  }
};

// Keeps the first fault.
struct Reader {
  const Json& json;
  std::string path;
  Status& fault;

  const Json& at(const char* key) const {
    static const Json kAbsent;
    const auto found = json.find(key);
    return found == json.end() ? kAbsent : *found;
  }

  bool expect(bool holds, const char* key, const std::string& wanted) {
    if (!holds && fault.ok()) fault = invalid_argument(path + key + " must be " + wanted);
    return holds;
  }

  template <typename T>
  void number(const char* key, T& value, Range range) {
    const double given = at(key).is_number() ? at(key).get<double>() : -1;
    const bool is_whole = std::is_floating_point_v<T> || given == std::floor(given);
    std::ostringstream wanted;
    wanted << (std::is_integral_v<T> ? "a whole number" : "a number") << " from " << range.least
           << " to " << range.most;
    if (expect(is_whole && given >= range.least && given <= range.most, key, wanted.str())) {
      value = static_cast<T>(given);
    }
  }

  // The key may be absent. Their order does not count, so they are sorted.
  void numbers(const char* key, std::vector<double>& values, Range range) {
    if (!json.contains(key)) return;
    const Json& items = at(key);
    const auto is_in_range = [&](const Json& item) {
      return item.is_number() && item.get<double>() >= range.least &&
             item.get<double>() <= range.most;
    };
    std::ostringstream wanted;
    wanted << "a list of up to " << kMaxListItems << " numbers from " << range.least << " to "
           << range.most;
    const bool holds = items.is_array() && items.size() <= kMaxListItems &&
                       std::all_of(items.begin(), items.end(), is_in_range);
    if (!expect(holds, key, wanted.str())) return;
    values = items.get<std::vector<double>>();
    std::ranges::sort(values);
  }

  void boolean(const char* key, bool& value) {
    if (expect(at(key).is_boolean(), key, "true or false")) value = at(key).get<bool>();
  }

  void text(const char* key, std::string& value) {
    value = at(key).is_string() ? at(key).get<std::string>() : "";
    const bool printable = std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; });
    expect(printable && !value.empty() && value.size() <= kMaxTextBytes, key,
           "1 to " + std::to_string(kMaxTextBytes) + " printable ASCII characters");
  }

  void object(const char* key, auto& value) {
    if (!expect(at(key).is_object(), key, "an object")) return;
    Reader inner{at(key), path + key + ".", fault};
    fields(inner, value);
  }

  void list(const char* key, auto& values, size_t least) {
    const Json& items = at(key);
    const std::string wanted =
        "a list of " + std::to_string(least) + " to " + std::to_string(kMaxListItems) + " objects";
    if (!expect(items.is_array() && items.size() >= least && items.size() <= kMaxListItems, key,
                wanted)) {
      return;
    }
    for (const Json& item : items) {
      Reader inner{item, path + key + "[" + std::to_string(values.size()) + "].", fault};
      fields(inner, values.emplace_back());
    }
  }
};

// scripts/gpu-check gives the best rates of takt's kernels. The fixed costs stay the H100's.
void read_gpu_check(Reader& reader, HardwareProfile& profile) {
  Reader device{reader.at("device"), "device.", reader.fault};
  device.expect(device.at("evidence") == "measured", "evidence",
                "\"measured\": the emulator times nothing");
  device.text("name", profile.name);
  device.number("memory_bytes", profile.memory_bytes, kMemory);
  KernelRates& kernels = profile.kernels;
  const KernelRates h100 = kernels;
  reader.number("gemm_flops", kernels.gemm_bf16.flops, kRate);
  reader.number("gemm_bytes_per_second", kernels.gemm_bf16.bytes_per_second, kRate);
  reader.number("attention_flops", kernels.attention_bf16.flops, kRate);
  reader.number("attention_bytes_per_second", kernels.attention_bf16.bytes_per_second, kRate);
  const auto follow = [](auto& fp8, const auto& bf16, const auto& bf16_before) {
    fp8.flops *= bf16.flops / bf16_before.flops;
    fp8.bytes_per_second *= bf16.bytes_per_second / bf16_before.bytes_per_second;
  };
  follow(kernels.gemm_fp8, kernels.gemm_bf16, h100.gemm_bf16);
  follow(kernels.attention_fp8, kernels.attention_bf16, h100.attention_bf16);
  profile.peak_flops = kernels.gemm_bf16.flops;
  profile.peak_bytes_per_second =
      std::max(kernels.gemm_bf16.bytes_per_second, kernels.attention_bf16.bytes_per_second);
  profile.evidence =
      "the best bf16 rates that gpu-check measured, with the fixed costs, FP8 ratios and links of "
      "the H100 profile";
}

}  // namespace

Result<HardwareProfile> parse_profile(std::string_view text) {
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return depth <= kMaxDepth;
  };
  const Json json = Json::parse(text, shallow, /*allow_exceptions=*/false);
  if (!json.is_object()) return invalid_argument("not a JSON object");
  Status fault;
  Reader reader{json, "", fault};
  reader.expect(reader.at("format_version") == kFormatVersion, "format_version",
                std::to_string(kFormatVersion) + ", the only one that this takt reads");
  HardwareProfile profile;
  if (json.contains("gemm_flops")) {
    TAKT_ASSIGN_OR_RETURN(profile, parse_profile(kH100Profile));
    read_gpu_check(reader, profile);
  } else {
    if (json.contains("calibration")) profile.calibration.emplace();
    fields(reader, profile);
  }
  TAKT_RETURN_IF_ERROR(fault);
  return profile;
}

std::string profile_json(const HardwareProfile& profile) {
  Json json = {{"format_version", kFormatVersion}};
  Writer writer{json};
  HardwareProfile copy = profile;
  fields(writer, copy);
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace takt
