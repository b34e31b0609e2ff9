takt_module(transfer
  SOURCES exporter.cpp importer.cpp timer_thread.cpp
  PUBLIC takt_engine takt_metrics)
