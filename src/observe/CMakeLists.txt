find_package(CURL 7.87 REQUIRED)  # for CURLOPT_QUICK_EXIT
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)

takt_module(observe
  SOURCES advice.cpp collector.cpp diagnosis.cpp explain.cpp log_file.cpp observer.cpp perfetto.cpp
          read_json.cpp spans.cpp wording.cpp write_json.cpp
  PUBLIC takt_metrics
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
