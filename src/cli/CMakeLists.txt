find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

add_executable(takt
  chat.cpp complete.cpp download.cpp flags.cpp loaded_model.cpp logging.cpp main.cpp progress_bar.cpp
  serve.cpp signals.cpp stream_answer.cpp)
set_target_properties(takt PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(takt PRIVATE
  takt_backend_cpu takt_config takt_grpc takt_http takt_hub takt_model CLI11::CLI11 spdlog::spdlog)
if(TAKT_HAS_CUDA)
  target_link_libraries(takt PRIVATE takt_backend_cuda)
  set_source_files_properties(loaded_model.cpp PROPERTIES COMPILE_DEFINITIONS TAKT_HAS_CUDA)
endif()
