find_package(Boost 1.81 REQUIRED CONFIG)
find_package(fmt REQUIRED)

takt_module(http
  SOURCES completion_writer.cpp exchange.cpp fields.cpp outbox.cpp reply.cpp requests.cpp routes.cpp
          server.cpp
  PUBLIC takt_service
  PRIVATE Boost::headers fmt::fmt Threads::Threads)
