pkg_check_modules(config_libraries REQUIRED IMPORTED_TARGET yaml-cpp libutf8proc)

takt_module(config
  SOURCES access.cpp file.cpp load.cpp reload.cpp table.cpp values.cpp
  PUBLIC takt_core
  PRIVATE PkgConfig::config_libraries)
