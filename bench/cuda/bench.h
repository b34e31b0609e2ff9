#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/backend/cuda/device.h"
#include "src/backend/cuda/probe.h"
#include "takt/model/config.h"

namespace takt::cuda {

// The head is multiplied only for samples.
inline constexpr int32_t kMaxHeadTokens = 256;

// What the stages measure: an 8B model's shapes on a GPU, and tiny ones on the emulator.
struct Workload {
  DeviceInfo device;
  ModelConfig model;
  ProbeShapes shapes;
  std::vector<int32_t> tokens;  // of the GEMMs, ascending
  std::vector<AttentionCase> attention;
  std::vector<int32_t> streams;  // that decode together
  int32_t decode_context = 0;
  int32_t decode_tokens = 0;
  std::vector<int32_t> prompts;  // lengths that are prefilled alone

  bool is_hopper() const { return device.capability == kHopperCapability; }
};

// A JSON object on a line of standard output. It is flushed, so it survives a later hang.
class Row {
 public:
  Row& text(std::string_view key, std::string_view value);
  Row& number(std::string_view key, std::optional<double> value);  // null if absent or not finite
  void print() const;

 private:
  Row& add(std::string_view key, const std::string& json);

  std::string fields_;
};

// Times every tiling of every GEMM, checks each, and writes the fastest to `table_path`.
Status sweep_tilings(const Workload& workload, const std::string& table_path);

// Serves the model, with random weights, through the engine, and checks the answers.
Status serve_model(const Workload& workload, const CudaOptions& options);

}  // namespace takt::cuda
