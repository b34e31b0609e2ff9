takt_test(report SOURCES report_test.cpp LIBRARIES takt_report)
