# Decides whether the CUDA back end is built (TAKT_HAS_CUDA) and, if so, sets up nvcc.

set(TAKT_HAS_CUDA OFF)
set(TAKT_MINIMUM_CUDA 13.0)

# Leaves in `result` why the CUDA back end cannot be built, or nothing if it can.
function(takt_find_cuda_obstacle result)
  find_program(TAKT_NVCC NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
    PATH_SUFFIXES bin)
  if(NOT TAKT_NVCC)
    set(${result} "nvcc is not in CUDA_HOME, /usr/local/cuda or PATH" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND ${TAKT_NVCC} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release ([0-9]+\\.[0-9]+)")
    set(${result} "'${TAKT_NVCC} --version' does not print a release" PARENT_SCOPE)
  elseif(CMAKE_MATCH_1 VERSION_LESS TAKT_MINIMUM_CUDA)
    set(${result}
        "${TAKT_NVCC} is CUDA ${CMAKE_MATCH_1}, and ${TAKT_MINIMUM_CUDA} or later is needed"
        PARENT_SCOPE)
  else()
    set(${result} "" PARENT_SCOPE)
  endif()
endfunction()

string(TOUPPER "${TAKT_CUDA}" cuda_wish)
if(cuda_wish MATCHES "^(OFF|FALSE|NO|0)$")
  set(cuda_obstacle "TAKT_CUDA is OFF")
elseif(cuda_wish MATCHES "^(AUTO|ON|TRUE|YES|1)$")
  takt_find_cuda_obstacle(cuda_obstacle)
  if(cuda_obstacle AND NOT cuda_wish STREQUAL "AUTO")
    message(FATAL_ERROR "TAKT_CUDA is ON, but ${cuda_obstacle}")
  endif()
else()
  message(FATAL_ERROR "TAKT_CUDA is '${TAKT_CUDA}', and must be AUTO, ON or OFF")
endif()

if(cuda_obstacle)
  message(STATUS "This build is CPU-only: ${cuda_obstacle}")
  return()
endif()

set(TAKT_HAS_CUDA ON)
set(CMAKE_CUDA_COMPILER ${TAKT_NVCC})
# The emulator stands in for the shared runtime.
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
set(CMAKE_CUDA_ARCHITECTURES 80)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
message(STATUS "This build has the CUDA back end: CUDA ${CUDAToolkit_VERSION}")

# CMake before 3.25.2 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")

# Each source file names its architectures with one of these lists. Both embed the PTX as plain
# text: the emulator runs it, and so does the driver on a GPU newer than the machine code.
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(TAKT_CUDA_HOPPER -gencode=arch=compute_90a,code=sm_90a
                     -gencode=arch=compute_90a,code=compute_90a)
# Only PTX for compute_90 or later can take part in dependent launch.
set(TAKT_CUDA_PORTABLE -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80
                       -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90)

set(TAKT_CUDA_OPTIONS --no-compress --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra)
if(TAKT_WERROR)
  list(APPEND TAKT_CUDA_OPTIONS -Werror=all-warnings -Xcompiler=-Werror)
endif()
target_compile_options(takt_options INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${TAKT_CUDA_OPTIONS}>")

# RUNPATH rather than RPATH, which would beat LD_LIBRARY_PATH and so shut the emulator out.
add_link_options(LINKER:--enable-new-dtags)
