find_package(Boost 1.81 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
takt_module(kv
  SOURCES block_hash.cpp block_pool.cpp
  PUBLIC takt_core Boost::headers
  PRIVATE OpenSSL::Crypto)
