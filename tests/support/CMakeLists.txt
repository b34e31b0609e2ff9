takt_module(test_support SOURCES golden.cpp steps.cpp temporary_folder.cpp PUBLIC takt_core)
target_include_directories(takt_test_support PUBLIC ${PROJECT_SOURCE_DIR})
