#include "hazards/kernels.h"

namespace takt::emulator {
namespace {

constexpr int kThreads = 64;

__device__ int thread() { return static_cast<int>(threadIdx.x); }
__device__ int opposite() { return static_cast<int>(blockDim.x - 1 - threadIdx.x); }

__device__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ void synchronise() { blockDim.x > 32 ? __syncthreads() : __syncwarp(); }

__device__ void fence_async_proxy() { asm volatile("fence.proxy.async;" ::: "memory"); }

__device__ void initialise(uint64_t* barrier) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
}

__device__ void wait(uint64_t* barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
      "@!done bra again; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

__device__ void load_256_bytes(void* to, const void* from, uint64_t* barrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%2], 256;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(shared_address(barrier))
      : "memory");
}

__device__ void fence(Omit omit) {
  omit == Omit::kDeviceScope ? __threadfence_block() : __threadfence();
}

__device__ uint32_t arrive(Omit omit, bool uses_fences, uint32_t* counter) {
  uint32_t earlier = 0;
  if (uses_fences) {
    if (omit != Omit::kFirstFence) fence(omit);
    earlier = atomicAdd(counter, 1);
    if (omit != Omit::kSecondFence) fence(omit);
  } else if (omit == Omit::kDeviceScope) {  // NOLINT(bugprone-branch-clone): the assembly differs
    asm volatile("atom.acq_rel.cta.add.u32 %0, [%1], 1;" : "=r"(earlier) : "l"(counter) : "memory");
  } else {
    asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(earlier) : "l"(counter) : "memory");
  }
  return earlier;
}

template <class T>
__device__ void copy_element(int index, const char* from, char* to) {
  reinterpret_cast<T*>(to)[index] = reinterpret_cast<const T*>(from)[index];
}

}  // namespace

__global__ void swap_twice(Omit omit, int* out) {
  __shared__ uint8_t bytes[kThreads];
  int value = thread();
#pragma unroll 1
  for (int round = 0; round < 2; ++round) {
    bytes[thread()] = static_cast<uint8_t>(value);
    if (omit != Omit::kFirstBarrier) synchronise();
    value = bytes[opposite()] + 1;
    if (omit != Omit::kSecondBarrier) synchronise();
  }
  out[thread()] = value;
}

__global__ void write_block_index(int sharing, int* out) {
  out[blockIdx.x / sharing] = 1 + static_cast<int>(blockIdx.x);
}

__global__ void add_parts(Omit omit, bool uses_fences, int* parts, uint32_t* counter, int* out) {
  __shared__ bool is_last;
  parts[(blockIdx.x * kThreads) + thread()] = thread();
  if (omit != Omit::kFirstBarrier) __syncthreads();
  if (thread() == 0) is_last = arrive(omit, uses_fences, counter) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  int sum = 0;
  for (uint32_t part = 0; part < gridDim.x; ++part) sum += parts[(part * kThreads) + thread()];
  out[thread()] = sum;
}

__global__ void reverse_by_copy(Omit omit, const int* in, int* out) {
  __shared__ int words[kThreads];
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(&words[thread()])),
               "l"(in + thread())
               : "memory");
  if (omit != Omit::kWait) asm volatile("cp.async.wait_all;" ::: "memory");
  if (omit != Omit::kFirstBarrier) __syncthreads();
  out[thread()] = words[opposite()];
}

__global__ void send_indices(Omit omit, int* out) {
  __shared__ alignas(16) int words[kThreads];
  if (omit == Omit::kSecondFence) fence_async_proxy();  // too soon to count
  words[thread()] = thread();
  if (omit != Omit::kFirstFence && omit != Omit::kSecondFence) fence_async_proxy();
  if (omit != Omit::kFirstBarrier) __syncthreads();
  if (thread() == 0) {
    asm volatile(
        "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;"
        "cp.async.bulk.commit_group;" ::"l"(out),
        "r"(shared_address(words))
        : "memory");
    if (omit != Omit::kWait) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
  if (omit != Omit::kSecondBarrier) __syncthreads();
  words[thread()] = -1;
}

__global__ void receive_twice(Omit omit, const int* in, int* out) {
  __shared__ alignas(16) int words[kThreads];
  __shared__ uint64_t full;
  if (thread() == 0) initialise(&full);
  __syncthreads();
  for (int round = 0; round < 2; ++round) {
    const int first = round * kThreads;
    if (thread() == 0) load_256_bytes(words, in + first, &full);
    if (omit != Omit::kWait || thread() < 32) wait(&full, round);
    out[first + thread()] = 2 * words[thread()];
    if (omit != Omit::kSecondBarrier) __syncthreads();
  }
}

__global__ void square_ones(Omit omit, float* out) {
  constexpr int kWords = 64 * 32;
  __shared__ alignas(1024) uint32_t tile[kWords];
  for (int i = thread(); i < kWords; i += 128) tile[i] = 0x3F803F80;
  if (omit != Omit::kFirstFence) fence_async_proxy();
  if (omit != Omit::kFirstBarrier) __syncthreads();
  // A 128-byte swizzle, with 1,024 bytes from one group of eight rows to the next.
  const uint64_t descriptor =
      uint64_t{1} << 62 | uint64_t{1024 >> 4} << 32 | shared_address(tile) >> 4;
  float sums[4] = {};
  if (omit != Omit::kSecondFence) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
      "wgmma.commit_group.sync.aligned;"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "l"(descriptor)
      : "memory");
  if (omit != Omit::kWait) {
    asm volatile("wgmma.wait_group.sync.aligned 0;"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])::"memory");
  }
  __syncthreads();
  asm volatile("st.shared.u32 [%0], 0;" ::"r"(shared_address(&tile[thread()])) : "memory");
  out[thread()] = sums[0];
}

__global__ void __cluster_dims__(2) signal_neighbour(Omit omit) {
  __shared__ uint64_t barrier;
  initialise(&barrier);
  if (omit != Omit::kFirstFence) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  if (blockIdx.x == 0) {
    if (omit != Omit::kWait) return wait(&barrier, 0);
#pragma unroll 1
    for (int turn = 0; turn < 100; ++turn) __nanosleep(1);  // long enough, but only by luck
    return;
  }
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, 0;"
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(shared_address(&barrier))
      : "memory");
}

// The thread that waits is not the one that goes on, so a barrier has to pass the wait on.
__global__ void add_after_previous(Omit omit, int* words) {
  volatile int* word = words;
  int sum = word[0];
  if (omit == Omit::kWait) return;
  if (omit == Omit::kWaitBeforeLoad) sum += word[1];
  if (omit == Omit::kWaitBeforeStore) word[1] = sum;
  if (thread() == 0) asm volatile("griddepcontrol.wait;" ::: "memory");
  if (omit != Omit::kFirstBarrier) __syncthreads();
  if (thread() == kThreads - 1) word[1] = sum + word[1];
}

__global__ void note_order(uint32_t* count, int* order) {
  const auto warp = static_cast<int>(((blockIdx.x * blockDim.x) + threadIdx.x) / 32);
  if (thread() % 32 == 0) order[atomicAdd(count, 1)] = warp;
}

__global__ void peek_at_copy(const int* in, int* landed) {
  __shared__ alignas(16) int words[kThreads];
  __shared__ uint64_t full;
  initialise(&full);
  load_256_bytes(words, in, &full);
  int is_done = 0;
  asm volatile(
      "{ .reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], 0;"
      "selp.s32 %0, 1, 0, done; }"
      : "=r"(is_done)
      : "r"(shared_address(&full))
      : "memory");
  landed[blockIdx.x] = is_done;
  wait(&full, 0);
}

__global__ void read_strided(int bytes, int stride, const char* in, int* out) {
  __shared__ alignas(16) char copy[4096];
  if (bytes == 4) copy_element<uint32_t>(stride * thread(), in, copy);
  if (bytes == 8) copy_element<uint2>(stride * thread(), in, copy);
  if (bytes == 16) copy_element<uint4>(stride * thread(), in, copy);
  __syncwarp();
  if (thread() == 0) *out = static_cast<uint8_t>(copy[bytes]);
}

__global__ void multiply_in_loops(int rounds, int steps, int row_bytes, float* out) {
  __shared__ alignas(16) char rows[4096];
  if (blockIdx.x % 2 != 0) return;
  float sums[4] = {};
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      asm volatile(
          "{ .reg .b32 a<4>; ldmatrix.sync.aligned.m8n8.x4.shared.b16 {a0, a1, a2, a3}, [%4];"
          "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {a0, a1, a2, a3},"
          "{a0, a1}, {%0, %1, %2, %3}; }"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(shared_address(rows) + (row_bytes * thread()))
          : "memory");
    }
    out[(blockIdx.x * 32) + thread()] = sums[0];
  }
}

}  // namespace takt::emulator
