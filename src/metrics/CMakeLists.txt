pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

takt_module(metrics SOURCES metrics.cpp timeline.cpp PUBLIC takt_core PRIVATE PkgConfig::PROMETHEUS)
