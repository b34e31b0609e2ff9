#include "src/backend/cuda/gemm.h"

#include <string>
#include <utility>

#include "takt/core/quote.h"

namespace takt::cuda {
namespace {

// A setting that only our own GEMM can honour, if one is on.
std::string setting_that_needs_wgmma(const CudaOptions& options) {
  if (options.fp8) return "quantization: fp8";
  if (options.deterministic) return "deterministic: true";
  if (options.gemm_table) return "gemm-table";
  return options.gemm == GemmChoice::kTakt ? "gemm: takt" : "";
}

Result<GemmTable> table_for(const std::string& path, const DeviceInfo& device) {
  Result<GemmTable> table = read_gemm_table(path);
  if (!table.ok()) return table.status().within("gemm-table");
  if (table->device != device.name) {
    return invalid_argument("gemm-table: " + path + " was measured on " + quote(table->device) +
                            ", and this GPU is " + quote(device.name));
  }
  return table;
}

}  // namespace

Result<std::unique_ptr<Gemm>> make_gemm(const CudaOptions& options, const DeviceInfo& device,
                                        cudaStream_t stream) {
  const std::string setting = setting_that_needs_wgmma(options);
  if (device.capability != kHopperCapability && !setting.empty()) {
    return invalid_argument(setting + " needs a Hopper GPU (sm_90), and " + device.name +
                            " is sm_" + std::to_string(device.capability));
  }
  if (options.gemm == GemmChoice::kCublas && !setting.empty()) {
    return invalid_argument(setting + " does not work with gemm: cublas; use auto or takt");
  }
  if (device.capability != kHopperCapability || options.gemm == GemmChoice::kCublas) {
    return make_cublas_gemm(stream);
  }
  WgmmaOptions ours{.multiprocessors = device.multiprocessors,
                    .deterministic = options.deterministic};
  if (options.gemm_table) {
    TAKT_ASSIGN_OR_RETURN(ours.table, table_for(*options.gemm_table, device));
  }
  TAKT_ASSIGN_OR_RETURN(std::unique_ptr<Gemm> gemm, make_wgmma_gemm(std::move(ours), stream));
  return gemm;
}

}  // namespace takt::cuda
