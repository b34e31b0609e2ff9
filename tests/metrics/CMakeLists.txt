takt_test(metrics SOURCES metrics_test.cpp timeline_test.cpp LIBRARIES takt_metrics)
