#pragma once

#include <cstdint>
#include <span>

#include "takt/backend/cpu/thread_pool.h"

// What the machine can do at best, on a pool's threads and the kernels' instruction set.
namespace takt::cpu {

// Float32 operations a second, from multiply-adds on registers alone.
double probe_flops(ThreadPool& pool);

// Bytes a second from reading all of `memory`, in the fastest of several access patterns.
double probe_bandwidth(ThreadPool& pool, std::span<const uint32_t> memory);

}  // namespace takt::cpu
