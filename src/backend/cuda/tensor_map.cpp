#include "src/backend/cuda/tensor_map.h"

#include "src/backend/cuda/device.h"

namespace takt::cuda {

Result<EncodeFunction> find_encoder() {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
  TAKT_RETURN_IF_ERROR(check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function,
                                                              12000, cudaEnableDefault, &found),
                             "cudaGetDriverEntryPointByVersion"));
  if (found != cudaDriverEntryPointSuccess) {
    return unavailable("the NVIDIA driver has no cuTensorMapEncodeTiled");
  }
  return reinterpret_cast<EncodeFunction>(function);
}

}  // namespace takt::cuda
