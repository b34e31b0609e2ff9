pkg_check_modules(config_libraries REQUIRED IMPORTED_TARGET yaml-cpp libutf8proc)

takt_module(config
  SOURCES file.cpp load.cpp table.cpp values.cpp
  PUBLIC takt_core
  PRIVATE PkgConfig::config_libraries)
