find_package(nlohmann_json REQUIRED)

takt_module(model
  SOURCES config.cpp dummy.cpp family.cpp file.cpp json_object.cpp loader.cpp model.cpp
          quantized.cpp rope.cpp safetensors.cpp tensor.cpp
  PUBLIC takt_core
  PRIVATE nlohmann_json::nlohmann_json)
