takt_module(backend_sim SOURCES memory.cpp models.cpp sim_backend.cpp PUBLIC takt_cost takt_model)
