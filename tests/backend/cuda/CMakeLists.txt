takt_test(cuda_host SOURCES gemm_plan_test.cpp host_test.cpp
  LIBRARIES takt_backend_cuda takt_kernels_cuda)
takt_test(cuda_device SOURCES device_test.cpp LIBRARIES takt_backend_cuda CUDA::cudart)

takt_test(cuda EMULATED
  SOURCES attention_test.cpp fp8_agreement_test.cpp gemm_test.cpp kernels_test.cpp ops_test.cpp
          graphs_test.cpp large_head_test.cpp self_check_test.cpp
  LIBRARIES takt_backend_cuda takt_kernels_cuda takt_op_suite takt_logit_suite ${CMAKE_DL_LIBS})
add_dependencies(cuda_test takt_emulator)

takt_test(cuda_counts EMULATED SOURCES counts_test.cpp
  LIBRARIES takt_backend_cuda takt_kernels_cuda takt_test_support ${CMAKE_DL_LIBS})
add_dependencies(cuda_counts_test takt_emulator)

if(TARGET takt_emulator_nccl)
  takt_test(cuda_parallel EMULATED SOURCES parallel_test.cpp
    LIBRARIES takt_backend_cuda takt_test_support ${CMAKE_DL_LIBS})
  add_dependencies(cuda_parallel_test takt_emulator)
  set_tests_properties(cuda_parallel PROPERTIES ENVIRONMENT TAKT_EMULATOR_GPUS=4)
endif()

# The same tests on other emulated GPUs. A filter leaves out what would run the same code again.
function(cuda_variant name filter)
  add_test(NAME cuda_${name} COMMAND cuda_test --gtest_filter=${filter}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  foreach(property ENVIRONMENT_MODIFICATION LABELS TIMEOUT)
    get_test_property(cuda ${property} value)
    set_tests_properties(cuda_${name} PROPERTIES ${property} "${value}")
  endforeach()
  set_tests_properties(cuda_${name} PROPERTIES ENVIRONMENT "${ARGN}")
endfunction()

set_tests_properties(cuda PROPERTIES ENVIRONMENT GTEST_FILTER=-*/cublas)
cuda_variant(cublas "*Linear*/cublas:*NanRow*/cublas:*Family*/cublas:*Model/cublas")
# With few multiprocessors, every persistent block takes many tiles or samples in turn.
cuda_variant(4_sms "*Linear*:PrefillAttention.*:*Sampler*:*TinyModel*-*/cublas" TAKT_EMULATOR_SMS=4)
cuda_variant(sm_80 "*Gated*:*Mixed*:*Pending*:*TinyModel*:CudaOps.*:CudaGraphs.APadded*:Fp8CacheO*-*/cublas"
             TAKT_EMULATOR_CAPABILITY=80)
# The emulator's other orders of completion, on the tests that synchronise the most.
set(racy "Wgmma.EveryTiling*:PrefillAttention.NoUnwritten*:Attention.RowsThat*:Fp8Cache.*")
string(APPEND racy ":*Penalties*/auto:*EachFamily*/auto")
cuda_variant(eager ${racy} TAKT_EMULATOR_SCHEDULE=eager)
cuda_variant(random ${racy} TAKT_EMULATOR_SCHEDULE=random TAKT_EMULATOR_SEED=1 TAKT_EMULATOR_SMS=8)

get_filename_component(toolkit_programs ${TAKT_NVCC} DIRECTORY)
set(check_ptxas ${CMAKE_CURRENT_SOURCE_DIR}/check_ptxas.sh ${toolkit_programs}/ptxas)
add_test(NAME cuda_ptxas COMMAND ${check_ptxas} $<TARGET_OBJECTS:takt_kernels_cuda>
         COMMAND_EXPAND_LISTS)
foreach(flaw stack_frame serialised_wgmma)
  add_test(NAME cuda_ptxas_finds_${flaw}
           COMMAND ${check_ptxas} ${CMAKE_CURRENT_SOURCE_DIR}/${flaw}.ptx)
  set_tests_properties(cuda_ptxas_finds_${flaw} PROPERTIES PASS_REGULAR_EXPRESSION "FAILED")
endforeach()
