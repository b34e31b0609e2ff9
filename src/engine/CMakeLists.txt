takt_module(engine
  SOURCES engine.cpp inbox.cpp pipeline.cpp
  PUBLIC takt_scheduler Threads::Threads)
