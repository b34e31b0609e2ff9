takt_test(scheduler SOURCES scheduler_test.cpp LIBRARIES takt_scheduler)
