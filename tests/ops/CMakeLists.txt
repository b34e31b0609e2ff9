# Suites that each back end's test links and instantiates. They are object libraries because a
# linker drops the members of an archive that nothing calls, and nothing calls a test.
add_library(takt_op_suite OBJECT attention_suite.cpp dense_suite.cpp sampling_suite.cpp
                                 reference.cpp reference_sampler.cpp rig.cpp)
add_library(takt_logit_suite OBJECT logit_suite.cpp)
foreach(suite takt_op_suite takt_logit_suite)
  target_link_libraries(${suite} PUBLIC takt_model takt_test_support GTest::gtest)
endforeach()

# The arithmetic is in the other files, and these compile twice as fast unoptimised.
set_source_files_properties(attention_suite.cpp dense_suite.cpp logit_suite.cpp sampling_suite.cpp
                            PROPERTIES COMPILE_OPTIONS -O0)
