find_package(nlohmann_json REQUIRED)
takt_test(text SOURCES reply_parser_test.cpp streaming_test.cpp tokenizer_test.cpp
          LIBRARIES takt_text nlohmann_json::nlohmann_json Threads::Threads)
