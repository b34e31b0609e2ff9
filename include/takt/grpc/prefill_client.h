#pragma once

#include <memory>

#include "takt/core/endpoint.h"
#include "takt/core/status.h"
#include "takt/transfer/source.h"

namespace takt {

// A prefill server's blocks, over gRPC. It connects on the first fetch, and its destructor waits
// for the streams to end, so cancel them first.
Result<std::shared_ptr<BlockSource>> connect_prefill_server(const ServerEndpoint& endpoint);

}  // namespace takt
