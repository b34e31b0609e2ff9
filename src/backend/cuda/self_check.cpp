#include "takt/backend/cuda/self_check.h"

#include <sys/prctl.h>
#include <sys/stat.h>

#include <array>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <utility>

#include "src/backend/cuda/child_process.h"
#include "src/backend/cuda/device.h"
#include "src/backend/cuda/verdict.h"

namespace takt {
namespace {

using cuda::ProbeShapes;
using cuda::Verdict;
using std::filesystem::path;

constexpr std::array kShapeFields = {&ProbeShapes::layers,       &ProbeShapes::hidden,
                                     &ProbeShapes::intermediate, &ProbeShapes::heads,
                                     &ProbeShapes::kv_heads,     &ProbeShapes::head_size,
                                     &ProbeShapes::vocabulary,   &ProbeShapes::block_size};
constexpr std::array kOptionFields = {&CudaOptions::deterministic, &CudaOptions::fp8,
                                      &CudaOptions::fp8_cache};
// The kernel's name comes before the fields. The choice of GEMM and its table's path follow them.
constexpr size_t kArguments = kShapeFields.size() + kOptionFields.size() + 3;

using Judgement = Verdict (*)(const CudaOptions&, const ProbeShapes&, bool is_emulated);
constexpr std::array<std::pair<std::string_view, Judgement>, 4> kJudgements = {
    {{"gemm", cuda::judge_gemm},
     {"stored-fp8", cuda::judge_stored_fp8},
     {"portable", cuda::judge_portable},
     {"attention", cuda::judge_attention}}};

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any
  return value != nullptr ? value : "";
}

// Changes whenever the file is replaced.
std::string identity_of(const path& file) {
  struct stat about{};
  if (stat(file.c_str(), &about) != 0) return "";
  return std::to_string(about.st_size) + " " + std::to_string(about.st_mtim.tv_sec) + "." +
         std::to_string(about.st_mtim.tv_nsec);
}

class Checker {
 public:
  Checker(const cuda::DeviceInfo& device, const ProbeShapes& shapes, const CudaOptions& options,
          const SelfCheckConfig& config)
      : config_(config) {
    for (const auto field : kShapeFields) arguments_.push_back(std::to_string(shapes.*field));
    for (const auto field : kOptionFields) arguments_.emplace_back(options.*field ? "1" : "0");
    // Whoever chose cuBLAS must not depend on our GEMM loading, even in a child.
    arguments_.emplace_back(options.gemm == GemmChoice::kCublas ? "cublas" : "auto");
    arguments_.push_back(options.gemm_table.value_or(""));
    int driver = 0;
    cudaDriverGetVersion(&driver);
    key_ = device.name + " " + std::to_string(device.multiprocessors) + " " +
           std::to_string(driver) + " " + identity_of(config.program) + " " +
           identity_of(arguments_.back());
    for (const std::string& argument : arguments_) key_ += " " + argument;
  }

  // Only a pass is remembered, so that a verdict taken on a busy GPU does not last.
  Result<Verdict> verdict(const std::string& kernel) const {
    const path record =
        config_.cache / (kernel + "-" + std::to_string(std::hash<std::string>()(key_)));
    std::error_code error;
    if (!config_.cache.empty() && std::filesystem::exists(record, error)) {
      return Verdict{.reason = "it passed before, as " + record.string() + " records"};
    }
    TAKT_ASSIGN_OR_RETURN(Verdict found, ask_child(kernel));
    if (found.kind == Verdict::Kind::kPassed && !config_.cache.empty()) {
      // A cache that cannot be written costs only time.
      std::filesystem::create_directories(config_.cache, error);
      std::ofstream(record) << key_ << '\n' << found.to_text();
    }
    return found;
  }

 private:
  Result<Verdict> ask_child(const std::string& kernel) const {
    std::vector<std::string> command = {config_.program, std::string(kSelfCheckCommand), kernel};
    command.insert(command.end(), arguments_.begin(), arguments_.end());
    const Result<std::string> output = cuda::run_child(command, config_.limit, config_.keep_going);
    if (output.ok()) return Verdict::from_text(*output);
    const Status& status = output.status();
    if (status.code() == StatusCode::kCancelled) return status;
    const bool ran = status.code() != StatusCode::kUnavailable;
    return Verdict{ran ? Verdict::Kind::kWrong : Verdict::Kind::kUnchecked, status.message()};
  }

  const SelfCheckConfig& config_;
  std::vector<std::string> arguments_;
  std::string key_;
};

// Returns whether the kernel gives way. `obstacle` is the setting that keeps it from doing so.
Result<bool> weigh(const Verdict& verdict, const std::string& kernel, const std::string& reference,
                   const std::string& obstacle, SelfCheckReport& report) {
  const std::string finding = "self-check of " + kernel + " against " + reference + ": ";
  if (verdict.kind == Verdict::Kind::kPassed) {
    report.notes.push_back(finding + verdict.reason);
    return false;
  }
  if (verdict.kind == Verdict::Kind::kUnchecked) {
    report.warnings.push_back(finding + "not run: " + verdict.reason);
    return false;
  }
  if (obstacle.empty()) {
    report.warnings.push_back(finding + verdict.reason + "; using " + reference);
    return true;
  }
  const std::string impasse =
      finding + verdict.reason + "; " + obstacle + " rules out " + reference;
  if (verdict.kind == Verdict::Kind::kWrong) return internal_error(impasse);
  report.warnings.push_back(impasse);
  return false;
}

std::string obstacle_to_cublas(const CudaOptions& options) {
  if (options.fp8) return "quantization: fp8";
  return options.deterministic ? "deterministic: true" : "";
}

Status check_gemm(const Checker& checker, bool is_stored_in_fp8, SelfCheckReport& report) {
  const std::string obstacle = obstacle_to_cublas(report.options);
  TAKT_ASSIGN_OR_RETURN(const Verdict gemm, checker.verdict("gemm"));
  TAKT_ASSIGN_OR_RETURN(report.gemm_gave_way,
                        weigh(gemm, "the wgmma GEMM", "cuBLAS", obstacle, report));
  if (is_stored_in_fp8 && !report.gemm_gave_way) {
    TAKT_ASSIGN_OR_RETURN(const Verdict stored, checker.verdict("stored-fp8"));
    // cuBLAS takes the weights in bf16, and a timing must not decide whether the model fits.
    const bool stays = obstacle.empty() && stored.kind == Verdict::Kind::kSlower;
    TAKT_ASSIGN_OR_RETURN(report.gemm_gave_way,
                          weigh(stored, "the GEMM on FP8 weights", "cuBLAS",
                                stays ? "twice the memory for weights" : obstacle, report));
  }
  if (report.gemm_gave_way) {
    report.options.gemm = GemmChoice::kCublas;
    report.options.gemm_table.reset();
  }
  return {};
}

Status check_attention(const Checker& checker, int32_t block_size, SelfCheckReport& report) {
  TAKT_ASSIGN_OR_RETURN(const Verdict portable, checker.verdict("portable"));
  if (portable.kind == Verdict::Kind::kWrong) {
    return internal_error("self-check of portable attention against the host: " + portable.reason +
                          "; no other kernel can take its place");
  }
  TAKT_RETURN_IF_ERROR(weigh(portable, "portable attention", "the host", "", report).status());

  if (report.options.fp8_cache || block_size < 64) return {};  // only the portable kernel will run
  TAKT_ASSIGN_OR_RETURN(const Verdict hopper, checker.verdict("attention"));
  // The two kernels round differently, and a timing must not decide an answer's bits.
  const bool stays = report.options.deterministic && hopper.kind == Verdict::Kind::kSlower;
  TAKT_ASSIGN_OR_RETURN(report.attention_gave_way,
                        weigh(hopper, "Hopper attention", "the portable kernel",
                              stays ? "deterministic: true" : "", report));
  if (report.attention_gave_way) report.options.portable_attention = true;
  return {};
}

}  // namespace

path default_self_check_cache() {
  const path caches = variable("XDG_CACHE_HOME");
  if (caches.is_absolute()) return caches / "takt/self-check";
  const path home = variable("HOME");
  return home.is_absolute() ? home / ".cache/takt/self-check" : path();
}

Result<SelfCheckReport> self_check(const ModelConfig& model, int32_t block_size,
                                   const CudaOptions& options, const SelfCheckConfig& config) {
  SelfCheckReport report{.options = options};
  TAKT_ASSIGN_OR_RETURN(const cuda::DeviceInfo device, cuda::query_device());
  if (device.capability != cuda::kHopperCapability ||
      (device.is_emulated() && variable("TAKT_EMULATOR_SELF_CHECK").empty())) {
    return report;
  }
  const Checker checker(device, cuda::probe_shapes(model, block_size), options, config);
  if (options.gemm == GemmChoice::kAuto) {
    TAKT_RETURN_IF_ERROR(check_gemm(checker, model.stored_in_fp8, report));
  }
  TAKT_RETURN_IF_ERROR(check_attention(checker, block_size, report));
  return report;
}

int self_check_child(std::span<const std::string> arguments) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Result<cuda::DeviceInfo> device = cuda::query_device();
  if (arguments.size() != kArguments || !device.ok()) return 2;
  ProbeShapes shapes;
  CudaOptions options;
  auto next = arguments.begin() + 1;
  for (const auto field : kShapeFields) {
    std::from_chars(next->data(), next->data() + next->size(), shapes.*field);
    ++next;
    if (shapes.*field <= 0) return 2;
  }
  for (const auto field : kOptionFields) options.*field = *next++ == "1";
  if (*next++ == "cublas") options.gemm = GemmChoice::kCublas;
  if (!next->empty()) options.gemm_table = *next;

  for (const auto& [name, judge] : kJudgements) {
    if (name != arguments[0]) continue;
    std::cout << judge(options, shapes, device->is_emulated()).to_text() << std::flush;
    return 0;
  }
  return 2;
}

}  // namespace takt
