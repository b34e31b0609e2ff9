#pragma once

#include <grpcpp/support/status.h>

#include <string>

#include "takt/core/status.h"
#include "takt/service/generate.h"
#include "takt/v1/inference.pb.h"

// Conversions between the service's types and the proto's, for the server and for the client.
namespace takt {

grpc::Status to_wire(const Status& status);
Status from_wire(const grpc::Status& status);

// Leaves out what no command sends: tools and the options of a chat.
v1::GenerateRequest to_wire(const GenerateInput& input);
Chat from_wire(const v1::Chat& chat);
GenerateInput from_wire(const v1::GenerateRequest& request);

v1::GenerateResponse to_wire(const std::string& request_id, const Delta& delta);
// Leaves out what no command prints: tokens, logprobs and tool calls.
Delta from_wire(const v1::GenerateResponse& response);

}  // namespace takt
