pkg_check_modules(HWY REQUIRED IMPORTED_TARGET GLOBAL libhwy)

# What a source needs to be compiled once for each instruction set. That leaves AVX-512, AVX2,
# SSSE3 and NEON, and portable code for the rest. SVE is out because its vectors cannot be put in
# arrays. Unoptimised SIMD wrappers are a hundred times slower, so every build type optimises.
add_library(takt_simd INTERFACE)
target_include_directories(takt_simd INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(takt_simd INTERFACE PkgConfig::HWY)
target_compile_definitions(takt_simd INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
target_compile_options(takt_simd INTERFACE -O2)

takt_module(kernels_cpu
  SOURCES attention.cpp matmul.cpp norm.cpp rope.cpp sampling.cpp target.cpp
  PUBLIC takt_core
  PRIVATE takt_simd)
target_include_directories(takt_kernels_cpu PUBLIC ${PROJECT_SOURCE_DIR})
