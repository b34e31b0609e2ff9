find_package(nlohmann_json REQUIRED)

include(BuiltInProfiles.cmake)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
takt_module(cost SOURCES ${sources} PUBLIC takt_core PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(takt_cost PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
