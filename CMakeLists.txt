cmake_minimum_required(VERSION 3.25)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release or RelWithDebInfo")
endif()

project(takt VERSION 0.1.0 DESCRIPTION "Inference server for language models" LANGUAGES C CXX)

set(TAKT_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (when nvcc is found), ON or OFF")
option(TAKT_TESTS "Build the tests and benchmarks" ON)
option(TAKT_WERROR "Treat compiler warnings as errors" ON)
set(TAKT_SANITIZE "" CACHE STRING "Passed to -fsanitize=, for example address,undefined")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(Modules)
include(Cuda)  # sets TAKT_HAS_CUDA

set(modules core kv cost scheduler engine model backend/cpu backend/sim text metrics observe config
            hub transfer service grpc http workload report load plan)
set(kernels cpu)
if(TAKT_HAS_CUDA)
  list(APPEND modules backend/cuda)
  list(APPEND kernels cuda)
endif()

list(TRANSFORM kernels PREPEND kernels/ OUTPUT_VARIABLE directories)
list(TRANSFORM modules PREPEND src/ OUTPUT_VARIABLE module_directories)
list(APPEND directories ${module_directories} src/cli)

if(TAKT_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  list(TRANSFORM modules PREPEND tests/ OUTPUT_VARIABLE test_directories)
  # The end-to-end tests cover these.
  list(REMOVE_ITEM test_directories tests/backend/sim tests/grpc)
  if(TAKT_HAS_CUDA)
    list(APPEND directories tests/emulator)
  endif()
  list(APPEND directories tests/support ${test_directories} tests/ops tests/fuzz bench)
endif()

foreach(directory IN LISTS directories)
  add_subdirectory(${directory})
endforeach()

include(Packaging)
