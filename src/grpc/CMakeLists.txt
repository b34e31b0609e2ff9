# pkg-config, because gRPC's CMake package fails unless every language's plugin is installed.
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++ protobuf)
find_library(TAKT_GRPC_REFLECTION grpc++_reflection REQUIRED)
find_program(TAKT_PROTOC protoc REQUIRED)
find_program(TAKT_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
find_path(TAKT_GRPC_PROTOS grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto REQUIRED)
find_package(spdlog REQUIRED)

set(out ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(protos ${PROJECT_SOURCE_DIR}/proto/takt/v1/inference.proto
           ${PROJECT_SOURCE_DIR}/proto/takt/v1/transfer.proto)
set(generated takt/v1/inference.pb takt/v1/inference.grpc.pb takt/v1/transfer.pb
              takt/v1/transfer.grpc.pb grpc/health/v1/health.pb)
list(TRANSFORM generated PREPEND ${out}/)
list(TRANSFORM generated APPEND .h OUTPUT_VARIABLE generated_headers)
list(TRANSFORM generated APPEND .cc)
file(MAKE_DIRECTORY ${out})
add_custom_command(
  OUTPUT ${generated} ${generated_headers}
  COMMAND ${TAKT_PROTOC} -I${PROJECT_SOURCE_DIR}/proto --cpp_out=${out} --grpc_out=${out}
          --plugin=protoc-gen-grpc=${TAKT_GRPC_PLUGIN} ${protos}
  COMMAND ${TAKT_PROTOC} -I${TAKT_GRPC_PROTOS} --cpp_out=${out} grpc/health/v1/health.proto
  DEPENDS ${protos}
  COMMENT "Generating the gRPC code")

add_library(takt_proto STATIC ${generated})
target_include_directories(takt_proto SYSTEM PUBLIC ${out})
target_link_libraries(takt_proto PUBLIC PkgConfig::GRPC)

takt_module(grpc
  SOURCES channel.cpp client.cpp doorway.cpp generate_stream.cpp handlers.cpp parse.cpp
          prefill_client.cpp prefill_handler.cpp server.cpp wire.cpp
  PUBLIC takt_service
  PRIVATE takt_proto ${TAKT_GRPC_REFLECTION} spdlog::spdlog)
