takt_module(backend_cuda
  SOURCES attention_plan.cpp bounds.cpp cublas_gemm.cpp cuda_ops.cpp device.cpp fp8_inputs.cpp
          gemm.cpp gemm_table.cpp inspect.cpp attention_kernels.cpp tensor_map.cpp
          step_queue.cpp weight_store.cpp wgmma_gemm.cpp
          child_process.cpp probe.cpp self_check.cpp step_graphs.cpp verdict.cpp
          collectives.cpp gpu_group.cpp kv_pool.cpp
  PUBLIC takt_model
  PRIVATE takt_kernels_cuda ${CMAKE_DL_LIBS})
