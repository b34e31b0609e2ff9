takt_test(core SOURCES core_test.cpp LIBRARIES takt_core)
