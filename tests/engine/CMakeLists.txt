# Optimised, unlike the tests themselves, so that thousands of seeds take seconds.
add_library(takt_simulation STATIC oracle.cpp recorder.cpp scenario.cpp simulation.cpp timed_rig.cpp)
target_include_directories(takt_simulation PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(takt_simulation PUBLIC takt_engine)

takt_test(engine
  SOURCES engine_test.cpp pipeline_test.cpp simulation_test.cpp speculation_test.cpp
          targets_test.cpp
  LIBRARIES takt_simulation)

takt_test(invariance
  SOURCES invariance_test.cpp
  LIBRARIES takt_simulation takt_backend_cpu takt_test_support)
