takt_module(scheduler
  SOURCES backlog.cpp block_tables.cpp budget_by_time.cpp order_by_deadline.cpp plan.cpp policy.cpp
          refuse.cpp scheduler.cpp sequence.cpp target_tracker.cpp
  PUBLIC takt_kv takt_cost)
