#pragma once

#include <cstdint>
#include <span>

#include "takt/backend/cpu/thread_pool.h"

// What the machine can do at best, on a pool's threads and the kernels' instruction set.
namespace takt::cpu {

// Operations a second, from the multiply-add instruction of the matrix products on registers alone.
double probe_flops(ThreadPool& pool, bool int8);

// Bytes a second from reading all of `memory`, in the fastest of several access patterns.
double probe_bandwidth(ThreadPool& pool, std::span<const uint32_t> memory);

}  // namespace takt::cpu
