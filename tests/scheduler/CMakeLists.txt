takt_test(scheduler SOURCES online_cost_test.cpp scheduler_test.cpp LIBRARIES takt_scheduler)
