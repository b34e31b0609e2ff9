takt_module(backend_cpu
  SOURCES arena.cpp cpu_ops.cpp host_limits.cpp kv_cache.cpp prefaulter.cpp sampler.cpp
          thread_pool.cpp weights.cpp
  PUBLIC takt_model Threads::Threads
  PRIVATE takt_kernels_cpu PkgConfig::HWY)
