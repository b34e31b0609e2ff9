takt_module(core SOURCES check.cpp endpoint.cpp quote.cpp status.cpp version.cpp)
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS TAKT_VERSION="${PROJECT_VERSION}")
