# Tests of the emulator itself.

function(emulator_test name)
  takt_test(${name} EMULATED ${ARGN})
  target_include_directories(${name}_test PRIVATE ..)
  add_dependencies(${name}_test takt_emulator)
endfunction()

set_source_files_properties(instruction_kernels.cu
  PROPERTIES COMPILE_OPTIONS "${TAKT_CUDA_PORTABLE}")
# The emulator reads a kernel's register count from its machine code. The other faulty kernels
# have none, since ptxas would rightly remark on them in every build.
set_source_files_properties(trade_registers.cu PROPERTIES COMPILE_OPTIONS "${TAKT_CUDA_HOPPER}")
set(ptx_only -gencode=arch=compute_90a,code=compute_90a)
set_source_files_properties(faulty_kernels.cu PROPERTIES COMPILE_OPTIONS ${ptx_only})
# GCC remarks on passing a CUtensorMap by value, which a launch has to.
set_source_files_properties(strictness_test.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
emulator_test(emulator
  SOURCES cublas_test.cpp graph_test.cpp instruction_test.cpp runtime_test.cpp strictness_test.cpp
          faulty_kernels.cu instruction_kernels.cu trade_registers.cu
  LIBRARIES CUDA::cudart ${CMAKE_DL_LIBS})

# Others' kernels must be right, and free of races, under every schedule.
function(calibration_test name)
  emulator_test(${name} ${ARGN})
  foreach(schedule eager random)
    add_test(NAME ${name}_${schedule} COMMAND ${name}_test)
    foreach(property ENVIRONMENT_MODIFICATION LABELS TIMEOUT)
      get_test_property(${name} ${property} value)
      set_tests_properties(${name}_${schedule} PROPERTIES ${property} "${value}")
    endforeach()
    set_tests_properties(${name}_${schedule} PROPERTIES
      ENVIRONMENT "TAKT_EMULATOR_SCHEDULE=${schedule};TAKT_EMULATOR_SEED=1")
  endforeach()
endfunction()

# A build that demands CUDA, as CI's does, may not pass uncalibrated. It is the test that fails,
# since building the server and linting need neither package.
function(missing_test name reason)
  string(TOUPPER "${TAKT_CUDA}" wish)
  if(wish STREQUAL "AUTO")
    set(outcome SKIP)
  else()
    set(outcome FAIL)
  endif()
  message(STATUS "The test ${name} cannot run: ${reason}")
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Cannot run: ${reason}")
  set_tests_properties(${name} PROPERTIES ${outcome}_REGULAR_EXPRESSION "Cannot run")
endfunction()

set(cache $ENV{XDG_CACHE_HOME})
if(NOT cache)
  set(cache $ENV{HOME}/.cache)
endif()
file(GLOB packaged ${cache}/takt/venv/lib/python*/site-packages/cutlass_library/source/include)
find_path(TAKT_CUTLASS_INCLUDE_DIR cutlass/cutlass.h PATHS ${packaged} NO_DEFAULT_PATH
          DOC "CUTLASS's headers, on whose kernels the emulator is calibrated")

if(TAKT_CUTLASS_INCLUDE_DIR)
  # Only PTX, and none of the project's options: this file takes over a minute as it is.
  add_library(takt_cutlass_gemms STATIC cutlass_gemms.cu)
  target_include_directories(takt_cutlass_gemms PRIVATE ..)
  target_include_directories(takt_cutlass_gemms SYSTEM PRIVATE ${TAKT_CUTLASS_INCLUDE_DIR})
  target_compile_definitions(takt_cutlass_gemms PRIVATE NDEBUG)
  target_compile_options(takt_cutlass_gemms PRIVATE ${ptx_only} --no-compress --expt-relaxed-constexpr)
  calibration_test(emulator_calibration
    SOURCES calibration_test.cpp LIBRARIES takt_cutlass_gemms CUDA::cudart)
  # Another release of CUTLASS might choose other instructions, and calibrate less.
  foreach(instruction stmatrix multicast e4m3.e4m3)
    add_test(NAME emulator_calibration_has_${instruction}
             COMMAND grep -qaE "(^|[[:space:].])${instruction}[ .:]" $<TARGET_OBJECTS:takt_cutlass_gemms>)
  endforeach()
else()
  missing_test(emulator_calibration
               "no CUTLASS headers. Run scripts/test or set TAKT_CUTLASS_INCLUDE_DIR")
endif()

file(GLOB packaged ${cache}/takt/venv/lib/python*/site-packages/triton)
if(packaged)
  find_program(TAKT_TRITON_PYTHON python PATHS ${cache}/takt/venv/bin NO_DEFAULT_PATH
               DOC "A Python that has Triton, on whose attention the emulator is calibrated")
endif()

if(TAKT_TRITON_PYTHON)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/triton_attention.py)
  set(fat_binary ${CMAKE_CURRENT_BINARY_DIR}/triton_attention.fatbin)
  add_custom_command(OUTPUT ${fat_binary} BYPRODUCTS triton_attention.ptx DEPENDS ${script}
    COMMAND ${TAKT_TRITON_PYTHON} ${script} triton_attention.ptx
    COMMAND ${TAKT_NVCC} --fatbin --no-compress ${ptx_only} -o ${fat_binary} triton_attention.ptx)
  calibration_test(emulator_triton SOURCES triton_test.cpp ${fat_binary} LIBRARIES CUDA::cudart)
  target_compile_definitions(emulator_triton_test PRIVATE TAKT_TRITON_FAT_BINARY="${fat_binary}")
else()
  missing_test(emulator_triton "no Triton. Run scripts/test or set TAKT_TRITON_PYTHON")
endif()
