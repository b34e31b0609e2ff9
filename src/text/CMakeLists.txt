find_package(Boost 1.81 CONFIG REQUIRED)
find_package(nlohmann_json REQUIRED)
# 10.40 brought the Boolean properties, such as White_Space.
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

takt_module(text
  SOURCES added_tokens.cpp bpe.cpp call_scanner.cpp decoder.cpp detokenizer.cpp nfc.cpp normalizer.cpp pattern.cpp pre_tokenizer.cpp
          reply_parser.cpp stop_matcher.cpp tokenizer.cpp tokenizer_json.cpp utf8.cpp
  PUBLIC takt_core
  PRIVATE Boost::headers nlohmann_json::nlohmann_json PkgConfig::PCRE2 PkgConfig::UTF8PROC)

target_sources(takt_text PRIVATE
  chat_files.cpp chat_template.cpp
  jinja/budget.cpp jinja/builtins.cpp jinja/expression_parser.cpp jinja/filters.cpp
  jinja/interpreter.cpp jinja/json.cpp jinja/lexer.cpp jinja/methods.cpp jinja/operators.cpp
  jinja/parser.cpp jinja/print.cpp jinja/text.cpp jinja/value.cpp)
