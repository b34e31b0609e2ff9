find_package(nlohmann_json REQUIRED)

takt_module(model
  SOURCES config.cpp dummy.cpp family.cpp file.cpp fingerprint.cpp json_object.cpp loader.cpp
          model.cpp parallel_model.cpp quantized.cpp rank_threads.cpp rope.cpp safetensors.cpp
          tensor.cpp
  PUBLIC takt_core Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json)
