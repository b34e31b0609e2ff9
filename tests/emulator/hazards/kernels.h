#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// Small kernels that are right unless told to leave something out.
namespace takt::emulator {

enum class Omit : uint8_t {
  kNothing,
  kFirstBarrier,
  kSecondBarrier,
  kFirstFence,
  kSecondFence,
  kDeviceScope,
  kWait,
  kWaitBeforeLoad,
  kWaitBeforeStore,
};

// One or two warps pass a byte each to the thread opposite, twice over.
__global__ void swap_twice(Omit omit, int* out);
// Each block writes 1 + its index to out[index / sharing].
__global__ void write_block_index(int sharing, int* out);
// Blocks of 64 threads write a part each, and the last to arrive adds them. Its order comes from
// fences, or from an atomic that releases and acquires.
__global__ void add_parts(Omit omit, bool uses_fences, int* parts, uint32_t* counter, int* out);
// 64 threads copy a word each with cp.async, and read that of the thread opposite.
__global__ void reverse_by_copy(Omit omit, const int* in, int* out);
// 64 threads write their indices, one sends them on by TMA, and all reuse the buffer.
__global__ void send_indices(Omit omit, int* out);
// 64 threads double 64 words that arrive by TMA, then 64 more in the same buffer.
__global__ void receive_twice(Omit omit, const int* in, int* out);
// A warpgroup fills a tile with ones, multiplies it by itself, and clears it.
__global__ void square_ones(Omit omit, float* out);
// In a cluster of two, block 1 arrives at an mbarrier that block 0 has initialised.
__global__ void signal_neighbour(Omit omit);
// For dependent launch, with 64 threads: adds words[0], which no kernel writes, to words[1].
__global__ void add_after_previous(Omit omit, int* words);

// Each warp appends its index in the grid to `order`.
__global__ void note_order(uint32_t* count, int* order);
// Each block's one thread notes whether its TMA load had landed when it first looked.
__global__ void peek_at_copy(const int* in, int* landed);

// 32 threads read in[stride * thread], of 4, 8 or 16 bytes, and store it at the same index of
// shared memory.
__global__ void read_strided(int bytes, int stride, const char* in, int* out);
// Even blocks run `steps` mma instructions a round, each after an ldmatrix of rows `row_bytes`
// apart.
__global__ void multiply_in_loops(int rounds, int steps, int row_bytes, float* out);

}  // namespace takt::emulator
