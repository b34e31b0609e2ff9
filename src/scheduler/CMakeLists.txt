takt_module(scheduler
  SOURCES backlog.cpp block_tables.cpp budget_by_time.cpp guesser.cpp order_by_deadline.cpp
          plan.cpp policy.cpp refuse.cpp scheduler.cpp sequence.cpp speculate.cpp target_tracker.cpp
  PUBLIC takt_kv takt_cost)
