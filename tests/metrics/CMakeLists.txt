takt_test(metrics SOURCES metrics_test.cpp LIBRARIES takt_metrics)
