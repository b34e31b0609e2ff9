#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdint>

// Small kernels that are right without a flaw or with good arguments, and otherwise wrong.
namespace takt::emulator {

enum class Flaw : uint8_t {
  kNone,
  kMissingWait,
  kMissingBarrier,
  kUninitialisedBarrier,
  kTooManyBytesExpected,
  kEarlyRelease,
  kEarlyAccumulatorRead,
  kEarlyReuse,
  kEarlyExit,
};

// For blocks of at most 64 threads.
__global__ void copy_word(const char* from, int64_t offset, uint32_t* to);
__global__ void read_dynamic_shared(int index, uint32_t* out);
__global__ void read_local(int index, int* out);
__global__ void assert_positive(int value);
__global__ void use_unemulated_opcode(uint32_t* out);
__global__ void shuffle_with_mask(uint32_t mask, int* out);

// 64 threads reverse their indices through shared memory.
__global__ void reverse_through_shared(Flaw flaw, int* out);
// 64 threads, whose two warps wait at barrier 1 and at `second_barrier`.
__global__ void meet_at_barriers(int second_barrier);
// 32 threads copy a value each with cp.async.
__global__ void copy_asynchronously(Flaw flaw, const float* in, float* out);
// 32 threads write their indices with one bulk copy.
__global__ void store_in_bulk(Flaw flaw, int* out);
// A cluster of two, in which block 1 reads the value 7 from block 0.
__global__ void read_from_neighbour(Flaw flaw, int* out);
// 384 threads, of which the last 256 ask for 232 registers and the others may give theirs up.
__global__ void trade_registers(bool gives_up, int* out);

constexpr int kTileSize = 64;
constexpr int kTiles = 2;
constexpr int kPipelineThreads = 160;
// A producer warp loads kTiles square bf16 tiles in turn into one buffer, and a warpgroup sums
// the products of each with its own first rows. Each consumer thread writes one sum.
__global__ void multiply_tiles(Flaw flaw, const __grid_constant__ CUtensorMap tiles, float* out);

}  // namespace takt::emulator
