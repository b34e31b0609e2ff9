#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "takt/core/time.h"
#include "takt/transfer/routing.h"
#include "takt/transfer/source.h"

namespace takt {

// A server's part in transfers: a decode server if it has prefill servers, and else a prefill
// server.
struct TransferConfig {
  BlockFormat format;
  Duration timeout{};
  std::vector<std::shared_ptr<BlockSource>> prefill_servers;
  std::vector<std::string> names;  // theirs, for the log
  int32_t min_tokens = 1;
  std::optional<SimulatedLink> link;
};

}  // namespace takt
