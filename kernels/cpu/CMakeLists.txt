pkg_check_modules(HWY REQUIRED IMPORTED_TARGET GLOBAL libhwy)

# What a source needs to be compiled once for each instruction set: AVX-512, AVX2, SSSE3, NEON, and
# portable code for the rest. Highway's other targets add compile time and nothing that float32
# kernels use, and SVE's vectors cannot be put in arrays. Every build type optimises, because
# without inlining each vector operation is a function call.
add_library(takt_simd INTERFACE)
target_include_directories(takt_simd INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(takt_simd INTERFACE PkgConfig::HWY)
target_compile_definitions(takt_simd INTERFACE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSSE3|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
# Processors from Skylake to Cascade Lake decode a loop afresh on every turn if its jump crosses a
# 32-byte boundary, so without this a kernel's speed there would depend on where it is linked.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(takt_simd INTERFACE -Wa,-mbranches-within-32B-boundaries)
endif()
if(TAKT_SANITIZE)
  # Unrolled and instrumented, the tiles take minutes to compile at -O2.
  target_compile_options(takt_simd INTERFACE -Og -fno-sanitize-address-use-after-scope)
else()
  target_compile_options(takt_simd INTERFACE -O2)
endif()

takt_module(kernels_cpu
  SOURCES attention.cpp matmul.cpp narrow.cpp norm.cpp rope.cpp sampling.cpp target.cpp tile.cpp
          tile_amx.cpp
  PUBLIC takt_core
  PRIVATE takt_simd)
target_include_directories(takt_kernels_cpu PUBLIC ${PROJECT_SOURCE_DIR})
