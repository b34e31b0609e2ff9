pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

takt_module(metrics
  SOURCES causes.cpp metrics.cpp process.cpp step_clocks.cpp timeline.cpp
  PUBLIC takt_core
  PRIVATE PkgConfig::PROMETHEUS)
target_link_libraries(takt_metrics INTERFACE takt_observe)  # until service links it itself
