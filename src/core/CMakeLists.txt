takt_module(core SOURCES check.cpp quote.cpp status.cpp)
