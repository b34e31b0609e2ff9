find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(takt ${sources})
set_target_properties(takt PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(takt PRIVATE
  takt_backend_cpu takt_backend_sim takt_config takt_grpc takt_http takt_hub takt_load takt_model
  takt_observe takt_plan CLI11::CLI11 spdlog::spdlog)
if(TAKT_HAS_CUDA)
  target_link_libraries(takt PRIVATE takt_backend_cuda)
  set_source_files_properties(devices.cpp PROPERTIES COMPILE_DEFINITIONS TAKT_HAS_CUDA)
endif()
