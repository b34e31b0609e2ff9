add_library(takt_load INTERFACE)
target_link_libraries(takt_load INTERFACE takt_report)
