# pkg-config, because gRPC's CMake package fails unless every language's plugin is installed.
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++ protobuf)
find_library(TAKT_GRPC_REFLECTION grpc++_reflection REQUIRED)
find_program(TAKT_PROTOC protoc REQUIRED)
find_program(TAKT_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
find_path(TAKT_GRPC_PROTOS grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto REQUIRED)
find_package(spdlog REQUIRED)

set(out ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(inference ${PROJECT_SOURCE_DIR}/proto/takt/v1/inference.proto)
set(generated ${out}/takt/v1/inference.pb.cc ${out}/takt/v1/inference.grpc.pb.cc
              ${out}/grpc/health/v1/health.pb.cc)
file(MAKE_DIRECTORY ${out})
add_custom_command(
  OUTPUT ${generated} ${out}/takt/v1/inference.pb.h ${out}/takt/v1/inference.grpc.pb.h
         ${out}/grpc/health/v1/health.pb.h
  COMMAND ${TAKT_PROTOC} -I${PROJECT_SOURCE_DIR}/proto --cpp_out=${out} --grpc_out=${out}
          --plugin=protoc-gen-grpc=${TAKT_GRPC_PLUGIN} ${inference}
  COMMAND ${TAKT_PROTOC} -I${TAKT_GRPC_PROTOS} --cpp_out=${out} grpc/health/v1/health.proto
  DEPENDS ${inference}
  COMMENT "Generating the gRPC code")

add_library(takt_proto STATIC ${generated})
target_include_directories(takt_proto SYSTEM PUBLIC ${out})
target_link_libraries(takt_proto PUBLIC PkgConfig::GRPC)

takt_module(grpc
  SOURCES channel.cpp client.cpp doorway.cpp generate_stream.cpp handlers.cpp parse.cpp
          server.cpp wire.cpp
  PUBLIC takt_service
  PRIVATE takt_proto ${TAKT_GRPC_REFLECTION} spdlog::spdlog)
