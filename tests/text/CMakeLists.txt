find_package(nlohmann_json REQUIRED)
takt_test(text SOURCES streaming_test.cpp tokenizer_test.cpp
          LIBRARIES takt_text nlohmann_json::nlohmann_json Threads::Threads)
