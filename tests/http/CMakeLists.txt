takt_test(http SOURCES concurrency_test.cpp LIBRARIES takt_http takt_test_support)
