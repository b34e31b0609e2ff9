#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>

#include "takt/core/status.h"

namespace takt {

// The server takes bytes and parses them itself. gRPC would answer a malformed request with an
// unexplained INTERNAL or UNIMPLEMENTED, and would build any number of objects from one.
Status parse(const grpc::ByteBuffer& bytes, int64_t max_bytes, google::protobuf::Message& message);

grpc::ByteBuffer serialize(const google::protobuf::Message& message);

}  // namespace takt
