find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)

takt_module(service
  SOURCES answer.cpp chat_prompt.cpp dispatcher.cpp generate.cpp json.cpp service.cpp
          task_pool.cpp text_workers.cpp validate.cpp
  PUBLIC takt_engine takt_metrics takt_text nlohmann_json::nlohmann_json
  PRIVATE spdlog::spdlog Threads::Threads)
