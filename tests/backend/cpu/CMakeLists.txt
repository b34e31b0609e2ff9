takt_test(backend_cpu
  SOURCES block_store_test.cpp host_test.cpp int8_test.cpp kernels_test.cpp
  LIBRARIES takt_backend_cpu takt_kernels_cpu takt_op_suite takt_logit_suite)
