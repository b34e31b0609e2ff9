#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstdint>

// Dependent launch. From sm_90 on, a kernel may start while those before it in the stream are still
// running, which hides its launch and lets it prefetch.
//
// Every kernel started by launch_kernel() calls wait_for_previous_kernel(): before it touches
// memory that another kernel reads or writes, and in at least one thread before it ends. The second
// rule makes the wait cover all earlier kernels, not just the last. Weights and the step's upload
// may be read at once, since a kernel never overtakes a copy.

namespace takt::cuda {

// Returns once the kernel before this one has finished and its writes are visible.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has called this or ended. It orders no memory.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct LaunchShape {
  int32_t blocks = 1;
  int32_t threads = 1;
  int32_t shared_bytes = 0;
  int32_t cluster = 1;  // blocks in a cluster; it divides `blocks`
};

// False too if the query fails, which the launch will then report.
inline bool has_dependent_launch() {
  static const bool answer = [] {
    int major = 0;
    return cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) == cudaSuccess &&
           major >= 9;
  }();
  return answer;
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), const LaunchShape& shape,
                          cudaStream_t stream, const Arguments&... arguments) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  cudaLaunchConfig_t config{.gridDim = dim3(shape.blocks),
                            .blockDim = dim3(shape.threads),
                            .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                            .stream = stream,
                            .attrs = attributes.data(),
                            .numAttrs = 0};
  if (has_dependent_launch()) {
    cudaLaunchAttribute& overlap = attributes[config.numAttrs++];
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim.x = shape.cluster;
    cluster.val.clusterDim.y = 1;
    cluster.val.clusterDim.z = 1;
  }
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace takt::cuda
