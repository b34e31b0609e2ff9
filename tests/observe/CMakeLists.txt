takt_test(observe
  SOURCES incidents_test.cpp record_test.cpp stage.cpp
  LIBRARIES takt_engine takt_observe takt_test_support)
