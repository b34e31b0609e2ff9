find_package(Boost 1.81 REQUIRED CONFIG)

takt_module(http
  SOURCES routes.cpp server.cpp
  PUBLIC takt_service
  PRIVATE Boost::headers Threads::Threads)
