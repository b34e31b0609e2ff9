takt_test(workload SOURCES workload_test.cpp LIBRARIES takt_workload)
