find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(OpenSSL REQUIRED)

takt_module(http
  SOURCES client.cpp completion_writer.cpp exchange.cpp fields.cpp outbox.cpp reply.cpp requests.cpp
          routes.cpp server.cpp
  PUBLIC takt_service
  PRIVATE Boost::headers CURL::libcurl fmt::fmt OpenSSL::SSL Threads::Threads)
