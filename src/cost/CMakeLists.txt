find_package(nlohmann_json REQUIRED)

foreach(gpu h100 h200)
  file(READ profiles/${gpu}-sxm.json ${gpu})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS profiles/${gpu}-sxm.json)
endforeach()
configure_file(built_in_profiles.h.in built_in_profiles.h @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
takt_module(cost SOURCES ${sources} PUBLIC takt_core PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(takt_cost PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
