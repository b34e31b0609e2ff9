#pragma once

#include <cstdint>

namespace takt::cuda {

inline constexpr int kBarrierBytes = 8;

__device__ inline void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and holds the phase open until TMA has delivered `bytes`.
__device__ inline void barrier_arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

__device__ inline bool barrier_try_wait(uint32_t barrier, uint32_t parity) {
  uint32_t done = 0;
  asm volatile(
      "{\n"
      ".reg .pred p;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
      "selp.u32 %0, 1, 0, p;\n"
      "}"
      : "=r"(done)
      : "r"(barrier), "r"(parity)
      : "memory");
  return done != 0;
}

__device__ inline uint64_t nanoseconds() {
  uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Ends the kernel with an illegal-address error. A trap would do, but the extra way out of the
// loop costs a wgmma consumer registers that it does not have.
__device__ inline void fault() {
  asm volatile("st.global.u32 [%0], 0;" ::"l"(uint64_t{0}) : "memory");
}

// A real wait lasts microseconds. This leaves room for a sanitizer and for a time-shared GPU.
inline constexpr uint64_t kWaitLimitNs = 30'000'000'000;

// Waits until the phase of this parity has completed. A new barrier counts parity 1 as complete.
__device__ inline void barrier_wait(uint32_t barrier, uint32_t parity) {
  if (barrier_try_wait(barrier, parity)) return;
  const uint64_t deadline = nanoseconds() + kWaitLimitNs;
  for (bool late = false; !barrier_try_wait(barrier, parity); late = nanoseconds() > deadline) {
    if (late) fault();
  }
}

}  // namespace takt::cuda
