find_package(OpenSSL 3 REQUIRED)
takt_module(kv SOURCES block_hash.cpp block_pool.cpp PUBLIC takt_core PRIVATE OpenSSL::Crypto)
