#include "checks/faulty_kernels.h"

#undef NDEBUG
#include <cassert>

namespace takt::emulator {
namespace {

__device__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ void initialise(uint64_t* barrier, int count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count));
}

__device__ void arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ void wait(uint64_t* barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
      "@!done bra again; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

__device__ void synchronise_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

struct Pipeline {
  alignas(1024) uint16_t tile[kTileSize * kTileSize];
  uint64_t full;
  uint64_t empty;
};

__device__ void produce(Flaw flaw, const CUtensorMap* tiles, Pipeline& pipeline) {
  const uint32_t bytes = sizeof(pipeline.tile) + (flaw == Flaw::kTooManyBytesExpected ? 16 : 0);
  for (int tile = 0; tile < kTiles; ++tile) {
    if (tile > 0 && flaw == Flaw::kEarlyExit) return;
    if (tile > 0) wait(&pipeline.empty, (tile - 1) % 2);
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%2], [%3, {0, %4}], [%0];" ::"r"(shared_address(&pipeline.full)),
        "r"(bytes), "r"(shared_address(pipeline.tile)), "l"(tiles), "r"(tile * kTileSize)
        : "memory");
  }
}

__device__ void consume(Flaw flaw, Pipeline& pipeline, float* out) {
  // A 128-byte swizzle, with 1,024 bytes from one group of eight rows to the next.
  const uint64_t descriptor =
      uint64_t{1} << 62 | uint64_t{1024 >> 4} << 32 | shared_address(pipeline.tile) >> 4;
  float sums[4] = {};
  for (int tile = 0; tile < kTiles; ++tile) {
    if (flaw != Flaw::kMissingWait) wait(&pipeline.full, tile % 2);
    asm volatile(
        "wgmma.fence.sync.aligned;"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, "
        "0;"
        "wgmma.commit_group.sync.aligned;"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "l"(descriptor)
        : "memory");
    if (flaw == Flaw::kEarlyRelease) arrive(&pipeline.empty);
    if (flaw == Flaw::kEarlyAccumulatorRead) out[threadIdx.x] = sums[0];
    asm volatile("wgmma.wait_group.sync.aligned 0;"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])::"memory");
    if (flaw != Flaw::kEarlyRelease) arrive(&pipeline.empty);
  }
  out[threadIdx.x] = sums[0];
}

}  // namespace

__global__ void __launch_bounds__(64) copy_word(const char* from, int64_t offset, uint32_t* to) {
  *to = *reinterpret_cast<const uint32_t*>(from + offset);
}

__global__ void read_dynamic_shared(int index, uint32_t* out) {
  extern __shared__ uint32_t words[];
  *out = words[index];
}

__global__ void read_local(int index, int* out) {
  volatile int values[4] = {10, 11, 12, 13};
  *out = values[index];
}

__global__ void assert_positive(int value) { assert(value > 0); }

__global__ void use_unemulated_opcode(uint32_t* out) {
  asm volatile("vabsdiff4.u32.u32.u32 %0, %0, %0, %0;" : "+r"(*out));
}

__global__ void shuffle_with_mask(uint32_t mask, int* out) {
  *out = __shfl_sync(mask, static_cast<int>(threadIdx.x), 3);
}

__global__ void reverse_through_shared(Flaw flaw, int* out) {
  __shared__ int values[64];
  values[threadIdx.x] = static_cast<int>(threadIdx.x);
  if (flaw != Flaw::kMissingBarrier) __syncthreads();
  out[threadIdx.x] = values[63 - threadIdx.x];
}

__global__ void meet_at_barriers(int second_barrier) {
  asm volatile("bar.sync %0, 64;" ::"r"(threadIdx.x < 32 ? 1 : second_barrier));
}

__global__ void copy_asynchronously(Flaw flaw, const float* in, float* out) {
  __shared__ volatile float values[32];
  values[threadIdx.x] = 0;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" ::"r"(
                   shared_address(const_cast<float*>(&values[threadIdx.x]))),
               "l"(in + threadIdx.x)
               : "memory");
  asm volatile("cp.async.wait_group 1;" ::: "memory");
  if (flaw != Flaw::kMissingWait) asm volatile("cp.async.wait_group 0;" ::: "memory");
  out[threadIdx.x] = values[threadIdx.x];
}

__global__ void store_in_bulk(Flaw flaw, int* out) {
  __shared__ alignas(16) int values[32];
  values[threadIdx.x] = static_cast<int>(threadIdx.x);
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncwarp();
  if (threadIdx.x != 0) return;
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128; cp.async.bulk.commit_group;" ::
          "l"(out),
      "r"(shared_address(values))
      : "memory");
  if (flaw == Flaw::kEarlyReuse) values[5] = -5;
  if (flaw != Flaw::kMissingWait) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

__global__ void __cluster_dims__(2) read_from_neighbour(Flaw flaw, int* out) {
  __shared__ int value;
  value = 7 + static_cast<int>(blockIdx.x);
  synchronise_cluster();
  if (blockIdx.x == 1) {
    __nanosleep(1);
    *out = *static_cast<int*>(__cluster_map_shared_rank(&value, 0));
  }
  if (flaw != Flaw::kMissingBarrier) synchronise_cluster();
}

__global__ void multiply_tiles(Flaw flaw, const __grid_constant__ CUtensorMap tiles, float* out) {
  constexpr int kConsumers = 128;
  __shared__ Pipeline pipeline;
  if (threadIdx.x == 0) {
    if (flaw != Flaw::kUninitialisedBarrier) initialise(&pipeline.full, 1);
    initialise(&pipeline.empty, kConsumers);
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  __syncthreads();
  if (threadIdx.x < kConsumers && flaw != Flaw::kEarlyExit) consume(flaw, pipeline, out);
  if (threadIdx.x == kConsumers) produce(flaw, &tiles, pipeline);
}

}  // namespace takt::emulator
