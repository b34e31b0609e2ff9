pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

takt_module(metrics
  SOURCES catalogue.cpp causes.cpp metrics.cpp process.cpp step_clocks.cpp timeline.cpp
  PUBLIC takt_core
  PRIVATE PkgConfig::PROMETHEUS)
