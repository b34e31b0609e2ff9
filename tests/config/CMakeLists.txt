takt_test(config SOURCES config_test.cpp LIBRARIES takt_config)
