#pragma once

#include <memory>
#include <span>
#include <string>

#include "takt/load/client.h"

namespace takt::load {

inline constexpr Duration kProbeTimeout = std::chrono::seconds(20);

Result<std::unique_ptr<Client>> connect_grpc(const ClientConfig& config);
Result<std::unique_ptr<Client>> connect_http(const ClientConfig& config);

// Text of one common word for each id, which is one token in the usual tokenizers.
inline constexpr int32_t kWords = 96;
std::string spell(std::span<const TokenId> ids);

// A server's words for a report: quoted, and short.
std::string server_error(std::string_view kind, std::string_view message);

// Unset unless a figure from a server is a plausible time.
std::optional<Duration> server_time(double milliseconds);

}  // namespace takt::load
