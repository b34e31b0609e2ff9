takt_module(scheduler SOURCES block_tables.cpp plan.cpp scheduler.cpp sequence.cpp PUBLIC takt_kv)
