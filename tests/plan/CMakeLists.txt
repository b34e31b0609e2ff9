takt_test(plan SOURCES replay_test.cpp LIBRARIES takt_plan)
