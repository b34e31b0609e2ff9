find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

takt_module(service
  SOURCES access.cpp answer.cpp chat_prompt.cpp dispatcher.cpp generate.cpp json.cpp roles.cpp
          service.cpp task_pool.cpp text_workers.cpp validate.cpp
  PUBLIC takt_engine takt_metrics takt_observe takt_text takt_transfer nlohmann_json::nlohmann_json
  PRIVATE takt_config OpenSSL::Crypto spdlog::spdlog Threads::Threads)
