add_executable(cpu_bench cpu_bench.cpp probes.cpp)
target_link_libraries(cpu_bench PRIVATE takt_backend_cpu takt_hub takt_simd)

add_executable(tokenizer_bench tokenizer_bench.cpp)
target_link_libraries(tokenizer_bench PRIVATE takt_text)
