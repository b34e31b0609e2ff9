# Tests of the race detectors, the schedules, the counters and the mutants.

set_source_files_properties(kernels.cu
  PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90a,code=compute_90a)
emulator_test(emulator_hazards
  SOURCES counters_test.cpp race_test.cpp kernels.cu
  LIBRARIES CUDA::cudart ${CMAKE_DL_LIBS})
