# takt_fuzzer(NAME SOURCE...) makes NAME_fuzzer from NAME_fuzzer.cpp, the core module and the given
# sources, which are paths or globs under src/.

get_filename_component(root ${CMAKE_CURRENT_LIST_DIR}/../.. ABSOLUTE)

if(NOT PROJECT_NAME STREQUAL takt_fuzz)
  function(takt_fuzzer name)
    add_library(${name}_fuzzer OBJECT EXCLUDE_FROM_ALL ${name}_fuzzer.cpp)
    target_include_directories(${name}_fuzzer PRIVATE ${root})
    target_link_libraries(${name}_fuzzer PRIVATE takt_options)
  endfunction()
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(TEXT REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_COMPILER_LAUNCHER
    ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${root} CCACHE_NOHASHDIR=1 ccache)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_compile_options(-O1 -gline-tables-only -gdwarf-4 -fno-omit-frame-pointer ${sanitizers})
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})
include_directories(${root} ${root}/include)

add_library(core OBJECT ${root}/src/core/check.cpp ${root}/src/core/quote.cpp
                        ${root}/src/core/status.cpp)

function(takt_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${root}/src/ OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp ${sources})
  target_link_libraries(${name}_fuzzer PRIVATE core PkgConfig::TEXT)
endfunction()
