file(GLOB sources CONFIGURE_DEPENDS *.cpp)
takt_module(plan
  SOURCES ${sources}
  PUBLIC takt_backend_sim takt_config takt_engine takt_report takt_transfer takt_workload)
