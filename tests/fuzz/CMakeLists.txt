# scripts/fuzz builds this folder as a project of its own, with clang. The main build only records
# how the targets' sources compile, for the linter.
cmake_minimum_required(VERSION 3.25)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(takt_fuzz LANGUAGES CXX)
endif()
include(Fuzzer.cmake)

takt_fuzzer(jinja text/jinja/*.cpp text/utf8.cpp)
include(${root}/src/cost/BuiltInProfiles.cmake)
takt_fuzzer(profile cost/hardware.cpp cost/jitter.cpp cost/kernel_cost.cpp cost/measured_cost.cpp
            cost/profile_file.cpp)
target_include_directories(profile_fuzzer PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
takt_fuzzer(reply text/call_scanner.cpp text/reply_parser.cpp text/utf8.cpp)
takt_fuzzer(safetensors model/file.cpp model/json_object.cpp model/quantized.cpp
            model/safetensors.cpp model/tensor.cpp)
takt_fuzzer(request http/fields.cpp http/reply.cpp http/requests.cpp service/chat_prompt.cpp
            service/json.cpp service/validate.cpp text/*.cpp text/jinja/*.cpp)
target_link_libraries(request_fuzzer PRIVATE fmt)
takt_fuzzer(tokenizer text/added_tokens.cpp text/bpe.cpp text/decoder.cpp text/detokenizer.cpp
            text/nfc.cpp text/normalizer.cpp text/pattern.cpp text/pre_tokenizer.cpp
            text/tokenizer.cpp text/tokenizer_json.cpp text/utf8.cpp)
takt_fuzzer(trace workload/*.cpp)
target_link_libraries(trace_fuzzer PRIVATE fmt)
