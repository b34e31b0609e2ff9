#pragma once

#include <string>
#include <string_view>

#include "takt/core/status.h"
#include "takt/workload/workload.h"

namespace takt::workload {

// Reads a table such as Azure's traces, or JSON lines such as Mooncake's or takt's request log.
// The content tells which. A fault names its line.
Result<Trace> parse_trace(std::string_view bytes);
Result<Trace> read_trace(const std::string& path);

// A whole file of at most 1 GiB. It may be a pipe.
Result<std::string> read_file(const std::string& path);

// UTF-8 without a byte order mark and with "\n" ending each line, from UTF-8 or marked UTF-16.
Result<std::string> decode_text(std::string_view bytes);

}  // namespace takt::workload
