takt_test(service SOURCES service_test.cpp validate_test.cpp LIBRARIES takt_service)
