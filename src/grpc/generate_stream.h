#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <cstdint>

#include "takt/service/service.h"

namespace takt {

// Hands the request to the service and returns the reactor that streams its answer.
// `open_streams` counts it until gRPC is done with it.
grpc::ServerWriteReactor<grpc::ByteBuffer>* start_generate_stream(
    grpc::CallbackServerContext& context, GenerateInput input, Service& service,
    std::atomic<int64_t>& open_streams);

// A reactor that only ends the call.
grpc::ServerWriteReactor<grpc::ByteBuffer>* end_stream(const grpc::Status& refusal);

// Empty unless it was sent exactly once.
std::string_view header(const grpc::CallbackServerContext& context, const char* name);

// For a refusal that is worth retrying, says when. gRPC's own retry policy obeys it.
void add_retry_hint(grpc::CallbackServerContext& context, const Status& status,
                    const Service& service);

}  // namespace takt
