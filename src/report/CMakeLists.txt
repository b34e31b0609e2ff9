find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(REPORT_UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

takt_module(report
  SOURCES capacity.cpp charts.cpp digest.cpp format.cpp html.cpp json.cpp record.cpp
          stored.cpp summary.cpp svg.cpp text.cpp warnings.cpp
  PUBLIC takt_workload
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json PkgConfig::REPORT_UTF8PROC)
