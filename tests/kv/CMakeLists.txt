takt_test(kv SOURCES kv_test.cpp LIBRARIES takt_kv)
