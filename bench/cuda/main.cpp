// The stages of scripts/gpu-check that need takt's own code. Each prints rows of JSON.

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "bench/cuda/bench.h"
#include "takt/backend/cuda/self_check.h"

namespace takt::cuda {

Row& Row::add(std::string_view key, const std::string& json) {
  fields_ += (fields_.empty() ? "\"" : ", \"") + std::string(key) + "\": " + json;
  return *this;
}

Row& Row::text(std::string_view key, std::string_view value) {
  std::string printable(value);
  for (char& c : printable) c = c >= ' ' && c <= '~' ? c : '?';
  std::ostringstream json;
  json << std::quoted(printable);
  return add(key, json.str());
}

Row& Row::number(std::string_view key, std::optional<double> value) {
  if (!value || !std::isfinite(*value)) return add(key, "null");
  std::ostringstream json;
  json << std::setprecision(12) << *value;
  return add(key, json.str());
}

void Row::print() const { std::cout << "{" << fields_ << "}\n" << std::flush; }

namespace {

constexpr int32_t kBlockSize = 64;

Workload llama_8b() {
  return {.model = {.hidden_size = 4096,
                    .intermediate_size = 14336,
                    .layers = 32,
                    .heads = 32,
                    .kv_heads = 8,
                    .head_size = 128,
                    .vocabulary_size = 128256},
          .tokens = {1, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096},
          .attention = {{1, 1, 1024},
                        {1, 1, 16384},
                        {64, 1, 1024},
                        {64, 1, 4096},
                        {1, 1024, 1024},
                        {1, 4096, 4096},
                        {1, 16384, 16384}},
          .streams = {1, 8, 32, 64, 128, 256},
          .decode_context = 512,
          .decode_tokens = 128,
          .prompts = {128, 1024, 4096, 8192}};
}

Workload tiny_model() {
  return {.model = {.hidden_size = 128,
                    .intermediate_size = 128,
                    .layers = 1,
                    .heads = 2,
                    .kv_heads = 1,
                    .head_size = 128,
                    .vocabulary_size = 256},
          .tokens = {1, 70},
          .attention = {{2, 1, 70}, {1, 260, 260}},
          .streams = {1, 3},
          .decode_context = 5,
          .decode_tokens = 4,
          .prompts = {20}};
}

Result<Workload> choose_workload() {
  TAKT_ASSIGN_OR_RETURN(const DeviceInfo device, query_device());
  Workload workload = device.is_emulated() ? tiny_model() : llama_8b();
  workload.device = device;
  ModelConfig& model = workload.model;
  model.norm_epsilon = 1e-5F;
  for (int32_t pair = 0; pair < model.head_size / 2; ++pair) {
    const double exponent = -2.0 * pair / model.head_size;
    model.rope_frequencies.push_back(static_cast<float>(std::pow(500000, exponent)));
  }
  workload.shapes = probe_shapes(model, kBlockSize);
  return workload;
}

Status describe(const Workload& workload) {
  TAKT_ASSIGN_OR_RETURN(const MemoryInfo memory, query_memory());
  const ProbeShapes& shapes = workload.shapes;
  Row()
      .text("name", workload.device.name)
      .text("evidence", workload.device.is_emulated() ? "emulated" : "measured")
      .number("capability", workload.device.capability)
      .number("multiprocessors", workload.device.multiprocessors)
      .number("memory_bytes", memory.total_bytes)
      .print();
  Row()
      .number("layers", shapes.layers)
      .number("hidden", shapes.hidden)
      .number("intermediate", shapes.intermediate)
      .number("heads", shapes.heads)
      .number("kv_heads", shapes.kv_heads)
      .number("head_size", shapes.head_size)
      .number("vocabulary", shapes.vocabulary)
      .print();
  return {};
}

Status run_self_check(const Workload& workload) {
  ModelConfig model = workload.model;
  model.stored_in_fp8 = true;  // which adds a comparison
  TAKT_ASSIGN_OR_RETURN(const SelfCheckReport report, self_check(model, kBlockSize, {}, {}));
  for (const std::string& note : report.notes) Row().text("note", note).print();
  for (const std::string& warning : report.warnings) Row().text("warning", warning).print();
  return report.warnings.empty() ? Status() : internal_error(report.warnings.front());
}

std::optional<double> rate(double amount, const Measurement& measured) {
  if (!measured.seconds) return std::nullopt;
  return amount / *measured.seconds;
}

struct Contender {
  std::string name;
  CudaOptions options;
};

Status all_agreed(int32_t wrong) {
  if (wrong == 0) return {};
  return internal_error(std::to_string(wrong) + " results differ from their reference");
}

// Returns how many results were wrong. The first contender is the reference.
Result<int32_t> compare_gemms(const Workload& workload, const ProbeMatrix& matrix) {
  const bool is_head = matrix.kind == ProbeMatrix::Kind::kHead;
  std::vector<Contender> contenders = {{"cublas", {.gemm = GemmChoice::kCublas}}};
  if (workload.is_hopper()) contenders.push_back({"takt", {.gemm = GemmChoice::kTakt}});
  if (workload.is_hopper() && !is_head) contenders.push_back({"takt_fp8", {.fp8 = true}});
  std::vector<int32_t> tokens = workload.tokens;
  std::erase_if(tokens, [&](int32_t count) { return is_head && count > kMaxHeadTokens; });

  const double weights = 1.0 * matrix.weight_rows() * matrix.inputs;
  std::vector<Measurement> reference;
  int32_t wrong = 0;
  for (const auto& [name, options] : contenders) {
    TAKT_ASSIGN_OR_RETURN(const auto found, probe_gemm(options, workload.shapes, matrix, tokens));
    if (reference.empty()) reference = found;
    for (size_t i = 0; i < tokens.size(); ++i) {
      const double error = disagreement(found[i], reference[i], options.fp8);
      wrong += error > 1 ? 1 : 0;
      Row()
          .text("kernel", name)
          .text("matrix", matrix.name)
          .number("tokens", tokens[i])
          .number("weight_rows", matrix.weight_rows())
          .number("depth", matrix.inputs)
          .number("disagreement", error)
          .number("seconds", found[i].seconds)
          .number("flops", rate(2 * weights * tokens[i], found[i]))
          .number("bytes_per_second", rate(weights * (options.fp8 ? 1 : 2), found[i]))
          .print();
    }
  }
  return wrong;
}

Status compare_gemms(const Workload& workload) {
  int32_t wrong = 0;
  for (const ProbeMatrix& matrix : probe_matrices(workload.shapes)) {
    TAKT_ASSIGN_OR_RETURN(const int32_t more, compare_gemms(workload, matrix));
    wrong += more;
  }
  return all_agreed(wrong);
}

Status compare_attention(const Workload& workload) {
  const ProbeShapes& shapes = workload.shapes;
  const std::vector<Contender> contenders = {{"portable", {.portable_attention = true}},
                                             {"takt", {}}};
  int32_t wrong = 0;
  for (const AttentionCase& batch : workload.attention) {
    const double keys = 1.0 * batch.sequences * batch.context;
    const double scores = batch.tokens * (keys - (batch.sequences * (batch.tokens - 1) / 2.0));
    std::vector<Measurement> reference;
    for (const auto& [name, options] : contenders) {
      TAKT_ASSIGN_OR_RETURN(const auto found, probe_attention(options, shapes, {&batch, 1}));
      if (reference.empty()) reference = found;
      const double error =
          std::max(disagreement(found[0], reference[0], false), found[0].host_disagreement);
      wrong += error > 1 ? 1 : 0;
      Row()
          .text("kernel", name)
          .number("sequences", batch.sequences)
          .number("tokens", batch.tokens)
          .number("context", batch.context)
          .number("disagreement", error)
          .number("seconds", found[0].seconds)
          .number("flops", rate(4 * scores * shapes.heads * shapes.head_size, found[0]))
          .number("bytes_per_second", rate(4 * keys * shapes.kv_heads * shapes.head_size, found[0]))
          .print();
    }
  }
  return all_agreed(wrong);
}

Status run_stage(const std::vector<std::string>& arguments) {
  const std::string stage = arguments.empty() ? "" : arguments[0];
  TAKT_ASSIGN_OR_RETURN(const Workload workload, choose_workload());
  if (stage == "device") return describe(workload);
  if (stage == "self_check") return run_self_check(workload);
  if (stage == "gemm") return compare_gemms(workload);
  if (stage == "attention") return compare_attention(workload);
  if (stage == "sweep" && arguments.size() == 2) return sweep_tilings(workload, arguments[1]);
  if (stage == "serve") return serve_model(workload, {});
  if (stage == "serve_cublas") return serve_model(workload, {.gemm = GemmChoice::kCublas});
  if (stage == "serve_fp8") return serve_model(workload, {.fp8 = true});
  return invalid_argument("this program is run by scripts/gpu-check");
}

}  // namespace
}  // namespace takt::cuda

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (!arguments.empty() && arguments[0] == takt::kSelfCheckCommand) {
    return takt::self_check_child(std::span(arguments).subspan(1));
  }
  const takt::Status status = takt::cuda::run_stage(arguments);
  if (!status.ok()) std::cerr << "cuda_bench: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
