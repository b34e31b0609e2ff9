find_package(nlohmann_json REQUIRED)
takt_test(text SOURCES reply_parser_test.cpp streaming_test.cpp tokenizer_test.cpp
          LIBRARIES takt_text nlohmann_json::nlohmann_json Threads::Threads)
takt_test(chat SOURCES chat/chat_template_test.cpp chat/jinja_test.cpp
          LIBRARIES takt_text takt_test_support Threads::Threads)
