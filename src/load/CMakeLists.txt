find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

takt_module(load
  SOURCES cancel_metrics.cpp client.cpp curl_request.cpp driver.cpp grpc_client.cpp
          http_client.cpp measure.cpp openai.cpp
  PUBLIC takt_report
  PRIVATE takt_grpc takt_proto CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json)
