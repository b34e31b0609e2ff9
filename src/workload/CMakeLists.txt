find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

takt_module(workload
  SOURCES cells.cpp json_rows.cpp names.cpp stamp.cpp table_rows.cpp text_file.cpp trace.cpp
          workload.cpp
  PUBLIC takt_core
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
