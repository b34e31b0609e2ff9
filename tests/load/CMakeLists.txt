takt_test(load SOURCES load_test.cpp LIBRARIES takt_load)
