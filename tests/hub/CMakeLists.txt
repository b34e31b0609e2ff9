find_package(OpenSSL REQUIRED)
takt_test(hub SOURCES hub_test.cpp mock_hub.cpp LIBRARIES takt_hub OpenSSL::Crypto Threads::Threads)
