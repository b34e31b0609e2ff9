#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/channel_arguments.h>

#include <memory>

#include "takt/core/endpoint.h"
#include "takt/core/status.h"

namespace takt {

// For a grpc:// or grpcs:// endpoint. It connects on the first call.
Result<std::shared_ptr<grpc::Channel>> open_channel(const ServerEndpoint& endpoint,
                                                    grpc::ChannelArguments arguments = {});

// Puts the endpoint's key, if it has one, on a call.
void authorize(const ServerEndpoint& endpoint, grpc::ClientContext& context);

}  // namespace takt
