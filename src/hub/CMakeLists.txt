find_package(CURL 7.87 REQUIRED)  # for CURLOPT_QUICK_EXIT
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)

takt_module(hub
  SOURCES blob_writer.cpp cache.cpp environment.cpp http_client.cpp hub.cpp remote.cpp
  PUBLIC takt_core
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
