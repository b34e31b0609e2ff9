takt_module(model SOURCES tensor.cpp PUBLIC takt_core)
