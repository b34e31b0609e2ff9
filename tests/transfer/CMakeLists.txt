takt_test(transfer
  SOURCES transfer_test.cpp timer_thread_test.cpp
  LIBRARIES takt_simulation takt_transfer)
