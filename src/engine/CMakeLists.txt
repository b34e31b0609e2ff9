takt_module(engine
  SOURCES engine.cpp exports.cpp imports.cpp inbox.cpp pipeline.cpp transfers.cpp
  PUBLIC takt_scheduler Threads::Threads)
