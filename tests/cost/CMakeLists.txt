takt_test(cost SOURCES cost_test.cpp jitter_test.cpp LIBRARIES takt_backend_sim GTest::gmock)
