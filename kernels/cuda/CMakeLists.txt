set(hopper attention_prefill.cu gemm_decode.cu gemm_launch.cu gemm_tiled.cu quantize.cu)
set(portable add_norm.cu attention.cu gather_rows.cu record_tokens.cu repeat_row.cu
             rotate_and_store.cu sample.cu swiglu.cu)
set_source_files_properties(${hopper} PROPERTIES COMPILE_OPTIONS "${TAKT_CUDA_HOPPER}")
set_source_files_properties(${portable} PROPERTIES COMPILE_OPTIONS "${TAKT_CUDA_PORTABLE}")

takt_module(kernels_cuda SOURCES gemm_plan.cpp ${hopper} ${portable} PUBLIC CUDA::cudart)
target_include_directories(takt_kernels_cuda PUBLIC ${PROJECT_SOURCE_DIR})
