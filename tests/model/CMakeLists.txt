takt_test(model
  SOURCES checkpoint_test.cpp config_test.cpp loader_test.cpp quantized_test.cpp shard_test.cpp
  LIBRARIES takt_backend_cpu takt_model takt_test_support)
