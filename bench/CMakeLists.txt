add_executable(cpu_bench cpu_bench.cpp probes.cpp)
target_link_libraries(cpu_bench PRIVATE takt_backend_cpu takt_hub takt_simd)

add_executable(scheduler_bench scheduler_bench.cpp)
target_link_libraries(scheduler_bench PRIVATE takt_scheduler)

add_executable(tokenizer_bench tokenizer_bench.cpp)
target_link_libraries(tokenizer_bench PRIVATE takt_text)

if(TAKT_HAS_CUDA)
  add_executable(cuda_bench cuda/main.cpp cuda/serve.cpp cuda/sweep.cpp)
  target_link_libraries(cuda_bench PRIVATE takt_backend_cuda takt_engine takt_kernels_cuda)
  # The time goes on the GPU and in the libraries, and this halves the build.
  target_compile_options(cuda_bench PRIVATE -O0)
endif()
