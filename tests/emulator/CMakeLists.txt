# The emulator: stand-ins for libcudart.so.13, libcublas.so.13 and libnccl.so.2 in <build>/emulator.

# stand_in(TARGET NAME EXPORTS sources...) makes libNAME.so.13, with the real symbol versions.
function(stand_in target name exports)
  add_library(${target} SHARED ${ARGN})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${exports})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    SUFFIX .so.13
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator
    BUILD_RPATH_USE_ORIGIN ON
    LINK_DEPENDS ${exports})
  target_include_directories(${target} PRIVATE .)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE takt_options Threads::Threads)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
  # Optimised in every build type, or a model takes minutes a step. A register is read as whatever
  # type an instruction names, and PTX integers wrap.
  target_compile_options(${target} PRIVATE
    -O2 -fno-strict-aliasing -fwrapv -fno-math-errno -fno-trapping-math -fno-semantic-interposition)
endfunction()

stand_in(takt_emulator_runtime cudart runtime/exports.map
  fault.cpp
  ptx/fat_binary.cpp ptx/lexer.cpp ptx/parser.cpp
  machine/address.cpp machine/device_memory.cpp machine/mbarrier.cpp machine/scheduler.cpp
  machine/tensor_map.cpp machine/warp_turn.cpp
  isa/async_copy.cpp isa/atomic.cpp isa/bitwise.cpp isa/comparison.cpp isa/conversion.cpp
  isa/data_movement.cpp isa/decoder.cpp isa/float_formats.cpp isa/floating.cpp isa/integer.cpp
  isa/kernel.cpp isa/mbarrier_instructions.cpp isa/mma.cpp isa/special_registers.cpp
  isa/symbols.cpp isa/synchronisation.cpp isa/system_calls.cpp isa/tensor_core.cpp isa/type.cpp
  isa/warp_exchange.cpp isa/wgmma.cpp
  watch/knowledge.cpp watch/main_loops.cpp watch/ordering.cpp watch/races.cpp watch/shadow.cpp
  watch/tally.cpp watch/watch.cpp
  runtime/api_counters.cpp runtime/api_device.cpp runtime/api_error.cpp runtime/api_graph.cpp
  runtime/api_launch.cpp runtime/api_memory.cpp runtime/api_stream.cpp runtime/card.cpp
  runtime/device.cpp runtime/launch_rules.cpp runtime/library_call.cpp runtime/modules.cpp
  runtime/mutation.cpp runtime/streams.cpp)
# Products of 16-bit values are exact in fp32, so fusing them changes no result.
set_source_files_properties(isa/tensor_core.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

stand_in(takt_emulator_cublas cublas cublas/exports.map cublas/api.cpp cublas/reference_gemm.cpp)
target_link_libraries(takt_emulator_cublas PRIVATE takt_emulator_runtime)

add_custom_target(takt_emulator ALL DEPENDS takt_emulator_runtime takt_emulator_cublas)

# It is built on the real header, which checks the back end's own declarations of NCCL.
find_path(TAKT_NCCL_HEADERS nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(TAKT_NCCL_HEADERS)
  stand_in(takt_emulator_nccl nccl nccl/exports.map nccl/api.cpp nccl/meeting.cpp)
  set_target_properties(takt_emulator_nccl PROPERTIES SUFFIX .so.2)
  target_include_directories(takt_emulator_nccl SYSTEM PRIVATE ${TAKT_NCCL_HEADERS})
  target_link_libraries(takt_emulator_nccl PRIVATE takt_emulator_runtime)
  add_dependencies(takt_emulator takt_emulator_nccl)
else()
  message(WARNING "There is no nccl.h, so the tests of tensor parallelism are left out")
endif()

add_subdirectory(checks)
add_subdirectory(hazards)
