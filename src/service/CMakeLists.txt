find_package(spdlog REQUIRED)

takt_module(service
  SOURCES answer.cpp dispatcher.cpp service.cpp task_pool.cpp validate.cpp
  PUBLIC takt_engine takt_metrics takt_text
  PRIVATE spdlog::spdlog Threads::Threads)
