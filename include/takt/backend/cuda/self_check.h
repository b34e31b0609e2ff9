#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "takt/backend/cuda/cuda_ops.h"
#include "takt/core/status.h"
#include "takt/core/time.h"
#include "takt/model/config.h"

// Compares the Hopper kernels with cuBLAS and the portable attention, and that with the host, on a
// model's own shapes. A kernel's fault would end the CUDA context, so each comparison runs in a
// child process.

namespace takt {

// A program that calls self_check() passes the arguments after this one to self_check_child().
inline constexpr std::string_view kSelfCheckCommand = "self-check-child";

struct SelfCheckConfig {
  std::filesystem::path program = "/proc/self/exe";
  std::filesystem::path cache;                 // a folder that remembers passes; empty for none
  Duration limit = std::chrono::seconds(60);   // for each child
  std::function<bool()> keep_going = nullptr;  // polled; false makes the result kCancelled
};

struct SelfCheckReport {
  CudaOptions options;  // those given, less the kernels that gave way
  bool gemm_gave_way = false;
  bool attention_gave_way = false;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

// $XDG_CACHE_HOME/takt/self-check, or the same under ~/.cache.
std::filesystem::path default_self_check_cache();

// Checks only on a real Hopper GPU, and the GEMM only under GemmChoice::kAuto. It is an error if a
// kernel is wrong and none can take its place.
Result<SelfCheckReport> self_check(const ModelConfig& model, int32_t block_size,
                                   const CudaOptions& options, const SelfCheckConfig& config);

// Prints the verdict, and returns the exit code.
int self_check_child(std::span<const std::string> arguments);

}  // namespace takt
