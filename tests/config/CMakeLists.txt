takt_test(config SOURCES config_test.cpp operating_test.cpp
          LIBRARIES takt_config takt_test_support)
