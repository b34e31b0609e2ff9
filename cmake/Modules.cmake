# Compiler settings, and the two functions that declare a module and its tests.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(TAKT_CCACHE ccache)
if(TAKT_CCACHE)
  # Paths relative to the checkout, so that another clone hits the same cache entries.
  set(launcher ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
               ${TAKT_CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${launcher})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

add_library(takt_options INTERFACE)
target_include_directories(takt_options INTERFACE ${PROJECT_SOURCE_DIR}/include)
# Contraction is off so that a multiply and an add fuse only where the code says so: answers must
# not depend on which copy of a loop the compiler happened to emit.
set(cxx_options -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
if(TAKT_WERROR)
  list(APPEND cxx_options -Werror)
endif()
if(TAKT_SANITIZE)
  list(APPEND cxx_options -fsanitize=${TAKT_SANITIZE} -fno-sanitize-recover=all
                          -fno-omit-frame-pointer)
  target_link_options(takt_options INTERFACE -fsanitize=${TAKT_SANITIZE})
endif()
target_compile_options(takt_options INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

# takt_module(NAME SOURCES ... [PUBLIC libraries] [PRIVATE libraries]) makes takt_NAME.
function(takt_module name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(takt_${name} STATIC ${arg_SOURCES})
  target_link_libraries(takt_${name} PUBLIC takt_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# takt_test(NAME SOURCES ... LIBRARIES ... [EMULATED] [OPTIMISED]) makes NAME_test, which runs in
# tests/. EMULATED runs it on the emulated H100. Test code is compiled without optimisation, which
# halves its build time, unless it asks for OPTIMISED.
function(takt_test name)
  cmake_parse_arguments(arg "EMULATED;OPTIMISED" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE takt_options ${arg_LIBRARIES} GTest::gtest_main)
  if(NOT arg_OPTIMISED)
    target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  endif()
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
  if(arg_EMULATED)
    set_tests_properties(${name} PROPERTIES
      LABELS emulated
      ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/emulator)
  endif()
endfunction()
